// Keeps this tab up to date with what any tab does: the latest replay, and the states it changes.

import { ApiError, get, session } from './api.js';
import { refresh } from './place.js';
import { ReplayView } from './progress.js';

/** @import { Activity } from './types.js' */

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 1500;

/** @type {ReplayView | null} */
let replay = null;
/** The server's count of changes when the page was last read. @type {number | undefined} */
let changesShown;
let timer = 0;
/** Only the latest round may use its answers. */
let round = 0;

/** Asks now, and from then on at intervals. */
export async function watchActivity() {
  clearTimeout(timer);
  const mine = ++round;
  try {
    /** @type {Activity} */
    const { changes, replay: ticket } = await get('activity');
    if (mine !== round) return;
    const view = follow(ticket);
    if (view && !view.hasEnded)
      view.update(await get('progress', new URLSearchParams({ ticket: view.ticket })));
    changesShown ??= changes;
    // A tab that nobody looks at makes no searches.
    if (changes !== changesShown && !document.hidden) {
      changesShown = changes;
      refresh();
    }
  } catch (error) {
    // The console was started again, with another token.
    if (error instanceof ApiError && error.status === 401) follow(null);
    else replay?.complain(error);
  }
  if (mine === round && session.environment)
    timer = setTimeout(watchActivity, replay && !replay.hasEnded ? BUSY_POLL_MS : IDLE_POLL_MS);
}

/** @param {string | null} ticket */
function follow(ticket) {
  if (ticket !== (replay?.ticket ?? null)) {
    replay?.abandon();
    replay = ticket ? new ReplayView(ticket) : null;
  }
  return replay;
}

addEventListener('started', (event) => {
  const { ticket, isWatched } = /** @type {CustomEvent} */ (event).detail;
  // A round may have come first, and seen it end.
  replay?.remove();
  replay = Object.assign(new ReplayView(ticket), { isOurs: true });
  if (isWatched) replay.openDialog();
  void watchActivity();
});
addEventListener('completed', watchActivity);
document.addEventListener('visibilitychange', watchActivity);
