// Keeping what is shown fresh, without hurrying a server that is slow.

let paint = () => {};
let reloads = [];

export const onRedraw = (draw) => (paint = draw);

export const redraw = () => paint();

/** Load everything again now, as after a change. */
export const refresh = () => Promise.all(reloads.map((reload) => reload()));

/**
 * Call `load` about every `pause` milliseconds while the tab is visible. The result has the
 * latest `data`, the `error` of the last try if that failed, and `stop()`.
 */
export function watch(load, pause) {
  const watched = { data: null, error: null, stop };
  let timer;
  // The number of the latest load that has begun, and of the latest that has ended.
  let turn = 0;
  let ended = 0;

  async function reload() {
    clearTimeout(timer);
    const mine = ++turn;
    const began = performance.now();
    const outcome = await load().then(
      (data) => ({ data, error: null }),
      (error) => ({ error }),
    );
    // An earlier load's data may be from before a change, but its failure is news.
    if (mine < ended || (mine < turn && !outcome.error)) return;
    ended = mine;
    Object.assign(watched, outcome);
    if (mine < turn) return redraw();
    const wait = Math.min(Math.max(pause, (performance.now() - began) * 10), pause * 5);
    timer = setTimeout(() => document.hidden || reload(), wait);
    redraw();
  }

  function stop() {
    ended = ++turn;
    clearTimeout(timer);
    reloads = reloads.filter((each) => each !== reload);
  }

  reloads.push(reload);
  reload();
  return watched;
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
