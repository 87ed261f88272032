// Each tab keeps what is typed until it is saved, together with the revision that it began from.
const page = document.querySelector('.tabs a[href^="/edit/"]')?.pathname;
const editor = document.querySelector("#editor");

if (location.search.startsWith("?took=")) {
  sessionStorage.removeItem(page);
  // A reload must not announce the last save again.
  history.replaceState(null, "", location.pathname);
}

if (editor) {
  const { text, revision } = editor.elements;
  const notice = editor.querySelector(".notice");
  const draft = JSON.parse(sessionStorage.getItem(page));
  if (draft && draft.text.trimEnd() !== text.value) {
    text.value = draft.text;
    revision.value = draft.revision;
    notice.hidden = false;
  }
  editor.addEventListener("input", () => {
    sessionStorage.setItem(page, JSON.stringify({ text: text.value, revision: revision.value }));
  });
  editor.addEventListener("reset", () => {
    sessionStorage.removeItem(page);
    notice.hidden = true;
  });
}
