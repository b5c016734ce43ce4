// One replay after its confirmation: progress, cancelling, and the result. It shows in the dialog
// of the tab that started it, and otherwise above every page.

import { begin, rememberUnfinished } from './actions.js';
import { post, session } from './api.js';
import { byId, dialogById, fill, h } from './dom.js';
import { capitalised, number } from './format.js';
import { closeButton, explain, isInDialog, notice, showDialog } from './parts.js';
import { announce, banner, details, headline, historyLink, total } from './results.js';

/** @import { Job, ReplayRequest } from './types.js' */

/** Holds the tickets of the last replays whose results need no more showing, in any tab. */
const SEEN = 'seen_replays';
const MAX_SEEN = 100;

function seen() {
  return localStorage.getItem(SEEN)?.split(' ') ?? [];
}

/** In a shared console, whose replay it is. @param {Job} job */
function owner({ by, teams }) {
  return by && h('span', 'muted', ` (${by}, for ${teams.join(', ')})`);
}

export class ReplayView {
  hasEnded = false;
  /** Whether this tab started it. */
  isOurs = false;
  #bar = h('progress', { 'aria-label': 'Messages sent' });
  #status = h('p', '', 'Starting…');
  // Two buttons, so that pressing one twice cannot mean the other.
  #cancel = this.#stopper('Cancel the replay', false);
  #abort = this.#stopper('Stop now, at the risk of duplicates', true);
  #hide = closeButton('Hide');
  #panel = h(
    'div',
    'replaying',
    this.#bar,
    this.#status,
    h('div', 'buttons', this.#abort, this.#cancel),
  );
  /** @type {HTMLElement | undefined} */
  #result;

  /** @param {string} ticket */
  constructor(ticket) {
    this.ticket = ticket;
  }

  /** @param {string} label @param {boolean} insist */
  #stopper(label, insist) {
    const onclick = () =>
      post('cancel', { ticket: this.ticket, insist }).catch((it) => this.complain(it));
    return h('button', { hidden: insist, onclick }, label);
  }

  openDialog() {
    this.#cancel.before(this.#hide);
    showDialog('Replaying', this.#panel);
    this.#hide.focus();
    dialogById('dialog').addEventListener('close', () => this.#dock(), { once: true });
  }

  #dock() {
    if (this.hasEnded || isInDialog(this.#panel) || this.#panel.closest('#activity')) return;
    this.#hide.remove();
    byId('activity').prepend(this.#panel);
  }

  /** @param {unknown} error */
  complain(error) {
    fill(this.#status, h('span', 'waits', explain(error)));
  }

  /** @param {Job} job */
  update(job) {
    if (this.hasEnded) return;
    if (job.summary || job.failure) return this.#end(job);
    const { planned, sent, failed, cancelled, waiting } = job.progress;
    Object.assign(this.#bar, { max: Math.max(planned, 1), value: sent + failed });
    const remarks = [cancelled && 'stopping once what was sent is confirmed', waiting];
    fill(
      this.#status,
      h('strong', '', number(sent)),
      ` of ${number(planned)} confirmed by the broker`,
      failed > 0 && `, ${number(failed)} refused or unconfirmed`,
      owner(job),
      remarks.map((remark) => remark && h('div', 'waits', capitalised(remark))),
    );
    this.#cancel.disabled = cancelled;
    this.#cancel.hidden = !job.may_cancel;
    this.#abort.hidden = !cancelled || !job.may_cancel;
    this.#dock();
  }

  /** @param {Job} job */
  #end(job) {
    const { summary, failure, request } = job;
    const text = summary ? headline(summary) : capitalised(failure ?? '');
    const isGood = summary?.complete && summary.sent > 0;
    const tone = isGood
      ? 'good'
      : summary?.complete || summary?.sent || summary?.cancelled
        ? 'warn'
        : 'bad';
    const left = summary && summary.remaining + total(summary.failed);
    const continues = [...(request?.continues ?? []), ...(summary?.act ? [summary.act] : [])];
    const rest = request && left !== 0 ? { ...request, continues } : null;
    const label = left && summary?.sent ? `Replay the other ${number(left)}…` : 'Try again…';
    const show = () =>
      announce(
        'Replay',
        [notice(tone, h('strong', '', text)), ...(summary ? details(summary) : [])],
        [historyLink(summary?.act ?? null), restButton(rest, label)],
      );
    const markSeen = () =>
      localStorage.setItem(SEEN, [...seen(), this.ticket].slice(-MAX_SEEN).join(' '));
    if (!job.by || job.by === session.name) rememberUnfinished(rest);
    if (this.isOurs && summary?.complete) dispatchEvent(new Event('completed'));
    // Once hidden, it must not take the place of whatever is being read or typed.
    const isWatched = isInDialog(this.#panel);
    this.remove();
    if (isWatched) show();
    if (isWatched && summary?.complete) markSeen();
    if (seen().includes(this.ticket)) return;
    const title = h('strong', '', summary?.complete ? 'Replay finished. ' : 'Replay incomplete. ');
    const more = h('button', { onclick: show }, 'Details');
    this.#result = banner(
      tone,
      h('span', '', title, text, owner(job)),
      more,
      restButton(rest, label),
    );
    this.#result.addEventListener('close', markSeen);
  }

  remove() {
    this.hasEnded = true;
    this.#panel.remove();
    this.#result?.remove();
  }

  /** When the server no longer knows it. */
  abandon() {
    if (isInDialog(this.#panel)) dialogById('dialog').close();
    if (!this.hasEnded) banner('warn', 'That replay is over. History shows how far it came.');
    this.remove();
  }
}

/** @param {ReplayRequest | null} rest @param {string} label */
function restButton(rest, label) {
  if (!rest) return null;
  const scope = {
    filter: new URLSearchParams(rest.filter),
    what: 'The matches that the last replay left',
  };
  return h('button', { class: 'primary', onclick: () => begin('replay', scope, rest) }, label);
}
