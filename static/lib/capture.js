// An AudioWorklet that posts the microphone's samples in frames of `frameSamples`.
registerProcessor("capture", class extends AudioWorkletProcessor {
  #frame;
  #sampleCount = 0;

  constructor({ processorOptions }) {
    super();
    this.#frame = new Float32Array(processorOptions.frameSamples);
  }

  process([[samples = []]]) {
    for (const sample of samples) {
      this.#frame[this.#sampleCount++] = sample;
      if (this.#sampleCount === this.#frame.length) {
        this.port.postMessage(this.#frame);
        this.#sampleCount = 0;
      }
    }
    return true;
  }
});
