# docker compose -f docker/compose.yaml -f docker/compose.cuda.yaml up --build --wait
services:
  gateway:
    image: gateway:cuda
    build: { target: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
