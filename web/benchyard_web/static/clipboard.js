// Buttons that copy their data-copy text, or what the address in data-copy-from answers.

async function textOf(button) {
  if ("copy" in button.dataset) return button.dataset.copy;
  const response = await fetch(button.dataset.copyFrom);
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

async function copy(text) {
  if (window.isSecureContext && window.ClipboardItem) {
    // Safari allows a write only if it starts before the text has arrived.
    const blob = text.then((content) => new Blob([content], { type: "text/plain" }));
    return navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
  }
  // Over plain HTTP, browsers offer only the old command.
  const area = Object.assign(document.createElement("textarea"), { value: await text, className: "unseen" });
  const focused = document.activeElement;
  focused.after(area);
  area.select();
  const isCopied = document.execCommand("copy");
  area.remove();
  focused.focus();
  if (!isCopied) throw new Error("The browser refused to copy.");
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy], [data-copy-from]");
  if (!button) return;
  button.dataset.label ??= button.textContent;
  button.ariaLive = "polite";
  button.style.minWidth = `${button.offsetWidth}px`;
  button.textContent = await copy(textOf(button)).then(() => "Copied", () => "Not copied");
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
});
