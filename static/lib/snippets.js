// Shell and Python snippets that repeat a panel's last request. They never contain the API key.
import { BASE_URL } from "./api.js";
import { createElement } from "./dom.js";

const MAX_STATEMENT_COLUMNS = 56; // that fit the card without scrolling

/** For a POSIX shell. */
export const quoteShellArgument = (text) =>
  (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** JSON's strings, and its arrays of strings, are valid Python literals. */
export const toPythonLiteral = (value) => (value === true ? "True" : JSON.stringify(value));

/** Returns a Python statement that assigns the non-empty `values` to `options`. */
export function formatPythonOptions(values) {
  const entries = Object.entries(values).filter(([, value]) => value && value.length !== 0);
  const keywordArguments = entries.map(([name, value]) => `${name}=${toPythonLiteral(value)}`);
  const line = `options = dict(${keywordArguments.join(", ")})`;
  if (line.length <= MAX_STATEMENT_COLUMNS) return line;
  return ["options = dict(", ...keywordArguments.map((argument) => `  ${argument},`), ")"].join("\n");
}

export function formatCurlCommand(path, ...flags) {
  const authorization = '-H "Authorization: Bearer $GATEWAY_API_KEY"';
  return [`curl ${quoteShellArgument(BASE_URL + path)}`, authorization, ...flags].join(" \\\n  ");
}

/** Returns curl's flags for a multipart form. Text is sent literally, even if it starts with @. */
export function formatCurlFormFlags(form) {
  return [...form].map(([name, value]) => {
    if (!(value instanceof File)) {
      return `${/^[\w.-]+$/.test(value) ? "-F" : "--form-string"} ${quoteShellArgument(`${name}=${value}`)}`;
    }
    const fileName = /^[\w.][\w.-]*$/.test(value.name) ? value.name : toPythonLiteral(value.name);
    return `-F ${quoteShellArgument(`${name}=@${fileName}`)}`;
  });
}

export function formatCliCommand(...commandArguments) {
  return `gateway ${commandArguments.map(quoteShellArgument).join(" ")} \\\n  --url ${quoteShellArgument(BASE_URL)}`;
}

/** Returns a complete program that runs the lines of `body` with an open `client`. */
export function formatPythonProgram(imports, body) {
  return [
    "import asyncio",
    `from gateway.client import ${["Client", ...imports].sort().join(", ")}`,
    "",
    "async def main():",
    `  async with Client(${toPythonLiteral(BASE_URL)}) as client:`,
    ...body.flatMap((statement) => statement.split("\n")).map((line) => `    ${line}`),
    "",
    "asyncio.run(main())",
  ].join("\n");
}

/** Adds the card to `panel`. Returns a function that shows snippets, given as `{language: code}`. */
export function createSnippetCard(panel) {
  const card = panel.appendChild(createElement("aside", { className: "card snippets" }));
  let lastSerialized;
  return (snippets) => {
    if (lastSerialized === (lastSerialized = JSON.stringify(snippets))) return;
    card.replaceChildren(createElement("h3", {}, "Equivalent code"));
    for (const [language, code] of Object.entries(snippets)) {
      const codeBlock = createElement("pre", { ariaLabel: language }, code);
      const ariaLabel = `Copy the ${language} snippet`;
      const copyButton = createElement("button", { className: "small", ariaLabel }, "Copy");
      copyButton.hidden = !navigator.clipboard;
      copyButton.onclick = async () => {
        await navigator.clipboard.writeText(code);
        copyButton.textContent = "Copied";
        setTimeout(() => (copyButton.textContent = "Copy"), 1500);
      };
      const heading = createElement("div", { className: "heading" }, createElement("span", {}, language), copyButton);
      card.append(heading, codeBlock);
    }
  };
}
