// Keeps each element with a data-live address up to date. The server escapes what it sends.
async function follow(element) {
  const fresh = document.createElement("template");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (document.hidden) continue;
    try {
      fresh.innerHTML = await (await fetch(element.dataset.live)).json();
      update(element, fresh.content);
      element.querySelectorAll("[data-watch]").forEach(watch);
      element.classList.remove("offline");
    } catch {
      element.classList.add("offline");
    }
  }
}

// What has not changed stays in place, and so keeps the keyboard's focus.
function update(shown, fresh) {
  const key = (child) => child.id || (child.matches("ul") ? "ul" : child.outerHTML);
  const wanted = new Map([...fresh.children].map((child) => [key(child), child]));
  for (const child of [...shown.children]) if (!wanted.has(key(child))) child.remove();
  const kept = new Map([...shown.children].map((child) => [key(child), child]));
  let next = shown.firstElementChild;
  for (const [name, child] of wanted) {
    if (name === "ul" && kept.has(name)) update(kept.get(name), child);
    if (kept.get(name) === next) next = next.nextElementSibling;
    else shown.insertBefore(kept.get(name) ?? child, next);
  }
}

// The server sends a bar each change of its job. If it restarts, `follow` connects the bar again.
function watch(bar) {
  if (bar.socket?.readyState <= WebSocket.OPEN) return;
  bar.socket = new WebSocket(location.origin.replace("http", "ws") + bar.dataset.watch);
  bar.socket.onmessage = ({ data }) => {
    [bar.querySelector("progress").value, bar.querySelector("b").textContent] = JSON.parse(data);
  };
}

document.querySelectorAll("[data-live]").forEach(follow);
document.querySelectorAll("[data-watch]").forEach(watch);
