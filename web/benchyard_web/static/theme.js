// A plain script, so that the chosen theme applies before the first paint.
{
  const root = document.documentElement;
  const stored = (action) => {
    try {
      return action(localStorage);
    } catch {
      return null; // The browser may forbid storage.
    }
  };
  const chosen = stored((storage) => storage.getItem("benchyard-theme"));
  if (chosen) root.dataset.theme = chosen;

  const system = matchMedia("(prefers-color-scheme: dark)");
  const announce = () => document.dispatchEvent(new Event("themechange"));
  system.addEventListener("change", announce);
  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    const preferred = system.matches ? "dark" : "light";
    const theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
    // Switching back to the system's theme follows the system again.
    if (theme === preferred) delete root.dataset.theme;
    else root.dataset.theme = theme;
    stored((storage) => (theme === preferred ? storage.removeItem("benchyard-theme") : storage.setItem("benchyard-theme", theme)));
    announce();
  });
}
