// The DLQs and the findings of `check`. The broker may be slow or down, so they arrive on their own.

import { get } from './api.js';
import { fill, h } from './dom.js';
import { capitalised, counted, number } from './format.js';
import { badge, card, copyButton, eventually, notice, table } from './parts.js';
import { currentFilter, filtered } from './place.js';

/** @import { Broker, Report, Survey } from './types.js' */

const MAX_QUEUES_ASKED = 200;

/** @param {Report} report @param {AbortSignal} signal */
export function brokerCards(report, signal) {
  const names = Object.values(report.dlqs)
    .slice(0, MAX_QUEUES_ASKED)
    .flatMap(({ vhost, dlq }) => Object.entries({ vhost, dlq }));
  /** @type {Promise<Broker>} */
  const broker = get('broker', new URLSearchParams(names), signal);
  const isNarrowed = currentFilter().size > 0;
  const queues = h('div', '', queueTable(report, null));
  const findings = broker.then((answer) => {
    fill(queues, queueTable(report, answer));
    return check(answer);
  });
  return [
    card('Dead-letter queues', isNarrowed && h('span', 'muted', 'Within the filters'), queues),
    card('Check', null, h('div', 'pad', eventually('Asking the broker…', findings))),
  ];
}

/** @param {Report} report @param {Broker | null} broker */
function queueTable(report, broker) {
  /** @type {Map<string, {vhost: string, dlq: string, open?: number, count?: number, depth?: number | null}>} */
  const known = new Map();
  for (const queue of [...Object.values(report.dlqs), ...(broker?.queues ?? [])]) {
    const key = JSON.stringify([queue.vhost, queue.dlq]);
    known.set(key, { ...known.get(key), ...queue });
  }
  const queues = [...known.values()].sort((a, b) => (b.open ?? 0) - (a.open ?? 0));
  if (!queues.length) return h('p', 'muted pad', 'None so far.');
  const hasSeveralVhosts = new Set(queues.map((queue) => queue.vhost)).size > 1;
  const rows = queues.map(({ vhost, dlq, count, open = 0, depth = null }) => {
    const link = h(
      'a',
      {
        href: filtered('/', hasSeveralVhosts ? { dlq, vhost } : { dlq }),
        id: `dlq-${vhost}-${dlq}`,
      },
      hasSeveralVhosts ? `${dlq} in ${vhost}` : dlq,
    );
    // Zeros would say that all is well with a queue that the filters merely leave out.
    const counts =
      !count && currentFilter().size
        ? h('td', { class: 'num muted', colspan: 2 }, 'no match')
        : [h('td', 'num', h('strong', '', number(open))), h('td', 'num', number(count ?? 0))];
    return h(
      'tr',
      '',
      h('td', 'wide', link),
      counts,
      broker?.has_broker &&
        h(
          'td',
          {
            class: `num ${depth ? 'waits' : 'muted'}`,
            title: 'Waiting in the queue now, not yet archived',
          },
          depth === null ? '?' : number(depth),
        ),
    );
  });
  return table(
    ['Queue', '#Open', '#Archived', ...(broker?.has_broker ? ['#In broker'] : [])],
    rows,
  );
}

/** @param {Broker} broker */
function check({ survey, trouble, ...broker }) {
  const down = trouble && notice('bad', capitalised(trouble));
  if (!survey) return [down, h('p', 'muted', `Not checked: ${broker.no_survey}`)];
  const problems = [
    ...survey.probes
      .filter((probe) => !probe.ok)
      .map((probe) => problem(probe.subject, 'failed', probe.detail, null)),
    ...survey.queues.map(
      (queue) => queue.problem && problem(queue.name, 'cannot be drained', queue.problem, null),
    ),
    ...survey.findings.map((it) =>
      problem(
        it.vhost === '/' ? it.queue : `${it.queue} in ${it.vhost}`,
        it.kind.replaceAll('_', ' '),
        it.cause,
        it.command,
      ),
    ),
  ].filter((it) => it instanceof HTMLDetailsElement);
  if (problems[0]) problems[0].open = true;
  const verdict = broker.has_management
    ? !problems.length && !down && notice('good', 'No problems in the dead-letter topology.')
    : h(
        'p',
        'muted',
        'Set ',
        h('code', '', 'broker.management_url'),
        ' to have the topology examined.',
      );
  return [down, verdict, ...problems, notes(survey)];
}

/** @param {string} subject @param {string} kind @param {string} cause @param {string | null} command */
function problem(subject, kind, cause, command) {
  return h(
    'details',
    'finding',
    h('summary', '', h('strong', '', subject), ' ', badge(kind, 'open')),
    h('p', '', capitalised(cause)),
    command && [h('pre', '', command), copyButton('Copy command', () => command)],
  );
}

/** @param {Survey} survey */
function notes(survey) {
  const all = survey.notes.map((note) => h('p', '', h('strong', '', note.queue), ` ${note.text}`));
  return (
    all.length > 0 &&
    h('details', 'finding', h('summary', 'muted', counted(all.length, 'note')), all)
  );
}
