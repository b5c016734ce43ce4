// An action up to its confirmation: choose, see the plan, confirm.

import { ApiError, post, session } from './api.js';
import { fill, h } from './dom.js';
import { PAST_TENSE, capitalised, counted } from './format.js';
import {
  closeButton,
  explain,
  incomplete,
  isInDialog,
  markMistake,
  notice,
  showDialog,
  unmarkMistakes,
  waiting,
} from './parts.js';
import { changed } from './place.js';
import { dismissalPlan, replayPlan } from './plan.js';
import { announce, banner, historyLink } from './results.js';
import { terms } from './selection.js';
import { may, onlySomeTeams } from './teams.js';

/** @import { Action, Choices, Dismissal, Plan, ReplayRequest, Right } from './types.js' */
/** @typedef {{filter: URLSearchParams, what: string}} Scope */

const UNDER_WAY = { replay: 'Starting to replay', dismiss: 'Dismissing', reopen: 'Reopening' };

/** The rest of the latest replay, if it left any. @type {ReplayRequest | null} */
let unfinished = null;

/** Replaying the same messages then starts from these choices. @param {ReplayRequest | null} rest */
export function rememberUnfinished(rest) {
  unfinished = rest;
}

/** @param {URLSearchParams} filter @returns {Choices} */
function earlierChoices(filter) {
  // The server has written out the times.
  const timeless = (/** @type {URLSearchParams | string} */ query) =>
    String(changed(new URLSearchParams(query), { since: null, until: null, archived_since: null }));
  if (!unfinished || timeless(unfinished.filter) !== timeless(filter)) return {};
  // Only ticks are surely the same messages. Other selections take over just what the form shows.
  return filter.has('id') ? unfinished : { ...unfinished, again: false, planned_at: null };
}

/**
 * Only for what this person may do.
 * @param {(Action | false)[]} actions
 * @param {() => Scope} scope
 * @param {{suffix?: string, owner?: string, rights?: Right[]}} options `owner` tells the buttons of rows apart, and `rights` are those on these messages.
 */
export function actionButtons(
  actions,
  scope,
  { suffix = '', owner = 'page', rights = session.may } = {},
) {
  const button = (/** @type {Action} */ action) =>
    h(
      'button',
      {
        id: `${action}-${owner}`,
        'data-key': { replay: 'r', dismiss: 'd', reopen: 'o' }[action],
        onclick: () => begin(action, scope()),
      },
      `${capitalised(action)}${suffix}…`,
    );
  const isAllowed = (/** @type {Right} */ right) => may(right) && rights.includes(right);
  return actions.flatMap((action) =>
    action && isAllowed(rightTo(action)) ? [button(action)] : [],
  );
}

/** @param {Action} action */
function rightTo(action) {
  return action === 'reopen' ? 'dismiss' : action;
}

/** @param {Action} action @param {Scope} scope @param {Choices} earlier */
export function begin(
  action,
  { filter, what },
  earlier = action === 'replay' ? earlierChoices(filter) : {},
) {
  const form = h('form', 'stack');
  const outcome = h('div', { class: 'stack', 'aria-live': 'polite', tabindex: -1 });
  const seePlan = h('button', 'primary', 'See the plan');
  const close = closeButton('Close');
  const buttons = h('div', 'buttons', close, seePlan);
  const note = h(
    'label',
    '',
    action === 'replay' ? 'Note (optional)' : 'Why? For whoever looks later',
    h('input', { name: 'note', value: earlier.note, maxlength: 1000, autocomplete: 'off' }),
  );
  fill(form, action === 'replay' && replayChoices(earlier), note, outcome, buttons);

  // A plan stands for the choices that made it, so any change withdraws it.
  let version = 0;
  const withdraw = () => {
    unmarkMistakes(form);
    fill(outcome);
    fill(buttons, close, seePlan);
    return ++version;
  };
  const fail = (/** @type {unknown} */ error) => {
    withdraw();
    if (!markMistake(form, error)) fill(outcome, notice('bad', explain(error)));
  };
  const show = (/** @type {Plan} */ { ticket, replay, refusals = [], dismissal }) => {
    const { to_queue: queue } = choices(form);
    if (!ticket && queue) return fail(new ApiError(400, refusals.join('; '), ['to_queue', queue]));
    if (!ticket) return fail(refusals.join('; '));
    const { messages: count = 0, warning } = replay ?? dismissal ?? {};
    fill(
      outcome,
      h('h3', '', 'The plan'),
      onlySomeTeams(rightTo(action)),
      replay && replayPlan(replay, refusals),
      dismissal && dismissalPlan(dismissal, action),
    );
    // It takes no focus, so that a held Enter key cannot confirm what nobody has read.
    const confirm = h(
      'button',
      { type: 'button', class: 'primary', disabled: !count || Boolean(warning) },
      `${capitalised(action)} ${counted(count, 'message')}`,
    );
    confirm.addEventListener('click', () => {
      confirm.disabled = true;
      carryOut(action, ticket, count, outcome).catch(fail);
    });
    fill(buttons, close, confirm);
    outcome.focus();
  };
  form.addEventListener('input', withdraw);
  form.addEventListener('submit', async (event) => {
    event.preventDefault();
    const asked = withdraw();
    fill(outcome, waiting('Making the plan. Nothing is changed yet…'));
    try {
      // Whoever asks for repeats only now means those that the earlier replay sent, too.
      const continues = earlier.again ? earlier.continues : [];
      const request = { action, filter: String(filter), continues, planned_at: earlier.planned_at };
      const plan = await post('plan', { ...request, ...choices(form) });
      if (asked === version) show(plan);
    } catch (error) {
      if (asked === version) fail(error);
    }
  });
  const narrowing = [...filter].filter(([name, value]) => value && name !== 'id');
  showDialog(
    `${capitalised(action)} in ${session.environment}`,
    h('div', '', h('p', '', what), terms(narrowing)),
    form,
  );
}

/** @param {Choices} earlier */
function replayChoices({ to_queue: target, again, rate, canary, canary_wait: wait }) {
  const elsewhere = h('input', {
    type: 'radio',
    name: 'target',
    value: 'queue',
    checked: Boolean(target),
  });
  const queue = h('input', {
    name: 'to_queue',
    value: target,
    'aria-label': 'Queue name',
    autocomplete: 'off',
    spellcheck: 'false',
    oninput: () => (elsewhere.checked = true),
  });
  return [
    h(
      'fieldset',
      '',
      h('legend', '', 'Send to'),
      h(
        'label',
        'inline',
        h('input', { type: 'radio', name: 'target', value: 'origin', checked: !target }),
        'The queue that failed each message',
      ),
      h('div', 'row', h('label', 'inline', elsewhere, 'Another queue'), queue),
    ),
    h(
      'div',
      'row spread',
      h(
        'label',
        'inline',
        h('input', { type: 'checkbox', name: 'again', checked: again }),
        'Also those replayed before',
      ),
      h(
        'label',
        'inline',
        'At most',
        h('input', {
          type: 'number',
          name: 'rate',
          value: rate,
          min: 0.001,
          step: 'any',
          placeholder: 'any number',
        }),
        'a second',
      ),
    ),
    canaryChoices(canary, wait),
  ];
}

/** @param {number | null | undefined} size @param {number | null | undefined} wait */
function canaryChoices(size, wait) {
  const wanted = h('input', { type: 'checkbox', name: 'has_canary', checked: Boolean(size) });
  const box = (/** @type {string} */ name, /** @type {number} */ value) =>
    h('input', { type: 'number', name, value, min: 1, oninput: () => (wanted.checked = true) });
  return h(
    'fieldset',
    '',
    h('legend', '', 'Canary'),
    h('label', 'inline', wanted, 'Try each cause first, and stop those that die again'),
    h(
      'div',
      'row',
      h('label', 'inline', 'Try', box('canary', size ?? 20), 'messages'),
      h('label', 'inline', 'and watch for', box('canary_wait', wait ?? 60), 'seconds'),
    ),
    h('p', 'muted', 'Watch for longer than the worker’s retries take.'),
  );
}

/** @param {HTMLFormElement} form */
function choices(form) {
  const data = new FormData(form);
  const typed = (/** @type {string} */ name) => String(data.get(name) ?? '').trim();
  return {
    to_queue: data.get('target') === 'queue' ? typed('to_queue') : null,
    again: data.has('again'),
    rate: Number(data.get('rate')) || null,
    canary: data.has('has_canary') ? Number(data.get('canary')) || 1 : null,
    canary_wait: Number(data.get('canary_wait')) || null,
    note: typed('note') || null,
  };
}

/**
 * The dialog may be closed before the store answers, so a banner stands by to tell the outcome.
 * @param {Action} action @param {string} ticket @param {number} count
 * @param {HTMLElement} outcome In the dialog.
 */
async function carryOut(action, ticket, count, outcome) {
  const messages = counted(count, 'message');
  const underWay = `${UNDER_WAY[action]} ${messages}…`;
  const pending = banner('warn', underWay);
  outcome.append(waiting(underWay));
  try {
    /** @type {Dismissal} */
    const { act, unreadable } = await post('confirm', { ticket });
    if (action === 'replay') {
      const detail = { ticket, isWatched: isInDialog(outcome) };
      dispatchEvent(new CustomEvent('started', { detail }));
      return;
    }
    dispatchEvent(new Event('completed'));
    const tone = unreadable.length ? 'warn' : 'good';
    const done = `${capitalised(PAST_TENSE[action])} ${messages}.`;
    if (!isInDialog(outcome)) banner(tone, done, historyLink(act));
    else
      announce(
        capitalised(action),
        [notice(tone, done), incomplete(unreadable)],
        [historyLink(act)],
      );
  } catch (error) {
    if (isInDialog(outcome)) throw error;
    banner('bad', `Could not ${action} ${messages}. ${explain(error)}`);
  } finally {
    pending.remove();
  }
}
