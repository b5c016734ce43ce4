// Keeps this tab up to date with what any tab does: the replays, and the states they change.

import { ApiError, get, session } from './api.js';
import { refresh } from './place.js';
import { ReplayView } from './progress.js';

/** @import { Activity } from './types.js' */

const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 1500;

/** By ticket. @type {Map<string, ReplayView>} */
const replays = new Map();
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
    const { changes, replays: tickets } = await get('activity');
    if (mine !== round) return;
    follow(tickets);
    for (const view of running())
      view.update(await get('progress', new URLSearchParams({ ticket: view.ticket })));
    changesShown ??= changes;
    // A tab that nobody looks at makes no searches.
    if (changes !== changesShown && !document.hidden) {
      changesShown = changes;
      refresh();
    }
  } catch (error) {
    // The console was started again, with another token.
    if (error instanceof ApiError && error.field?.[0] === 'token') follow([]);
    else for (const view of running()) view.complain(error);
  }
  if (mine === round && session.environment)
    timer = setTimeout(watchActivity, running().length ? BUSY_POLL_MS : IDLE_POLL_MS);
}

function running() {
  return [...replays.values()].filter((view) => !view.hasEnded);
}

/** @param {string[]} tickets */
function follow(tickets) {
  for (const [ticket, view] of replays) {
    if (tickets.includes(ticket)) continue;
    view.abandon();
    replays.delete(ticket);
  }
  for (const ticket of tickets)
    if (!replays.has(ticket)) replays.set(ticket, new ReplayView(ticket));
}

addEventListener('started', (event) => {
  const { ticket, isWatched } = /** @type {CustomEvent} */ (event).detail;
  // A round may have come first, and seen it end.
  replays.get(ticket)?.remove();
  const view = Object.assign(new ReplayView(ticket), { isOurs: true });
  replays.set(ticket, view);
  if (isWatched) view.openDialog();
  void watchActivity();
});
addEventListener('completed', watchActivity);
document.addEventListener('visibilitychange', watchActivity);
