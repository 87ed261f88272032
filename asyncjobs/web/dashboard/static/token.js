// The admin token. Open tabs of the dashboard share it, and it is gone with the last of them.

const KEY = `asyncjobs token ${location.pathname}`;
const otherTabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);

export const keepToken = (value) => sessionStorage.setItem(KEY, value.trim());

export const dropToken = () => sessionStorage.removeItem(KEY);

export const logOutOtherTabs = () => otherTabs.postMessage({ logOut: true });

/** Ask other tabs for the token if this one has none, and answer them from now on. */
export function joinOtherTabs({ onToken, onLogOut }) {
  otherTabs.onmessage = ({ data }) => {
    if (data.logOut) onLogOut();
    else if (data.ask && token()) otherTabs.postMessage({ token: token() });
    else if (data.token && !token()) {
      keepToken(data.token);
      onToken();
    }
  };
  if (!token()) otherTabs.postMessage({ ask: true });
}

/** Log in from a "#token=" link, and take the token out of the address and the tab's history. */
export function takeTokenFromAddress() {
  const found = location.hash.match(/^#token=(.*)/);
  if (!found) return;
  history.replaceState(null, "", "#/");
  try {
    keepToken(decodeURIComponent(found[1]));
  } catch {
    keepToken(found[1]); // It was pasted unescaped, and has a "%" of its own.
  }
}
