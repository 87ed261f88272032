// Keeps each element with a data-live address up to date. The server escapes what it sends.
async function follow(element) {
  let shown = element.innerHTML;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (document.hidden) continue;
    try {
      const html = await (await fetch(element.dataset.live)).json();
      if (html !== shown) element.innerHTML = shown = html;
      element.classList.remove("offline");
    } catch {
      element.classList.add("offline");
    }
  }
}

document.querySelectorAll("[data-live]").forEach(follow);

// A reload must not announce the last save again.
if (/^\?(took|enqueued)=/.test(location.search)) history.replaceState(null, "", location.pathname);
