// One message: why it died, where it went, and what it holds.

import { get } from './api.js';
import { bodyCard } from './body.js';
import { causeText } from './causes.js';
import { h } from './dom.js';
import { PAST_TENSE, destination, size } from './format.js';
import {
  badge,
  card,
  copyButton,
  eventually,
  incomplete,
  notice,
  pairs,
  table,
  when,
} from './parts.js';
import { messageHref } from './place.js';
import { actionButtons } from './actions.js';

/** @import { Detail, Event, Hop, Message, Outline, Right, Visit } from './types.js' */

/** @param {Visit} visit */
export function message({ signal }) {
  const id = location.pathname.slice('/messages/'.length);
  /** @type {Promise<Message | Outline>} */
  const found = get('message', new URLSearchParams({ id }), signal);
  const back = h(
    'a',
    { href: `/messages${location.search}`, 'data-key': 'u', 'data-back': true },
    '← Messages',
  );
  return [
    h(
      'div',
      'row',
      back,
      h('span', 'mono muted', id),
      copyButton('Copy id', () => id),
    ),
    eventually(
      'Reading the message…',
      found.then((it) => ('hit' in it ? outline(it) : content(it))),
    ),
  ];
}

/** @param {{id: string, cause: string}} message @param {string | null} state @param {Right[]} rights */
function headline({ id, cause }, state, rights) {
  const isDismissed = state === 'dismissed';
  const scope = () => ({
    filter: new URLSearchParams({ id, state: isDismissed ? 'dismissed' : '' }),
    what: `Message ${id}`,
  });
  return h(
    'div',
    'row headline',
    badge(state ?? 'state unknown'),
    h('h1', 'cause', causeText(cause)),
    actionButtons(['replay', isDismissed ? 'reopen' : 'dismiss'], scope, { rights }),
  );
}

/** @param {Event[]} history @param {string | null} state */
function historyCard(history, state) {
  const none = h('p', 'muted', state ? 'None so far.' : 'Not known.');
  return card(
    'Replays and dismissals',
    null,
    h('div', 'pad', history.length ? history.map(event) : none),
  );
}

/** @param {Outline} outline */
function outline({ hit, may, history, unreadable }) {
  const known = pairs([
    ['died (UTC)', when(hit.died_at)],
    ['origin queue', hit.origin_queue],
    ['reason', hit.reason],
    ['DLQ', hit.dlq],
    ['size', size(hit.size)],
  ]);
  return [
    incomplete(unreadable),
    headline(hit, hit.state, may),
    notice(
      'warn',
      'None of your teams may read this message, so its body and headers are left out.',
    ),
    h(
      'div',
      'columns even',
      card('Properties', null, h('div', 'pad', known)),
      historyCard(history, hit.state),
    ),
  ];
}

/** @param {Message} message */
function content(message) {
  const { detail, message_state: status } = message;
  const trace = detail.stack_trace ?? detail.exception_message;
  const headers = detail.headers.map(({ name, type, value }) =>
    h(
      'tr',
      '',
      h('td', 'mono name', name),
      h('td', 'muted', type),
      h('td', 'mono wide', h('div', 'value', value)),
    ),
  );
  return [
    incomplete(message.unreadable),
    headline(detail, status.state, message.may),
    detail.caveats.length > 0 && notice('warn', detail.caveats.join(' ')),
    card('Path', null, path(detail)),
    h(
      'div',
      'columns even',
      h(
        'div',
        'stack',
        bodyCard(message),
        trace &&
          card(
            detail.stack_trace ? 'Stack trace' : 'Exception',
            null,
            h('pre', { class: 'block', tabindex: 0 }, trace),
          ),
      ),
      h(
        'div',
        'stack',
        card('Properties', null, h('div', 'pad', facts(message))),
        card(
          'Headers',
          null,
          headers.length ? table(['Name', 'Type', 'Value'], headers) : h('p', 'muted pad', 'None.'),
        ),
        historyCard(status.history, status.state),
      ),
    ),
  ];
}

/** @param {Message} message */
function facts({ detail, message_state: status, properties }) {
  const { signature } = detail;
  const copy = (/** @type {string} */ id) =>
    h('div', '', h('a', { class: 'mono', href: messageHref(id) }, id));
  /** @type {[string, Node][]} */
  const basic = properties.map(([name, value]) => [name, h('span', 'mono', value)]);
  return pairs([
    ['died (UTC)', when(detail.died_at)],
    ['archived (UTC)', when(detail.archived_at)],
    [{ kafka: 'Kafka section', sqs: 'SQS section' }[detail.source] ?? 'vhost', detail.vhost],
    [
      'signature',
      signature &&
        h(
          'a',
          {
            class: 'mono',
            href: `/messages?signature=${signature}`,
            title: 'All that failed in this way',
          },
          signature,
        ),
    ],
    ['copies', status.copy_ids.length > 1 && status.copy_ids.map(copy)],
    ...basic,
  ]);
}

/** @param {Detail} detail */
function path(detail) {
  const route = (
    /** @type {Pick<Hop, 'exchange' | 'routing_key'>} */ { exchange, routing_key: key },
  ) =>
    h(
      'div',
      'route',
      h(
        'div',
        '',
        exchange === '' && detail.source === 'rabbitmq' ? '(default exchange)' : exchange,
      ),
      h('div', 'arrow'),
      h('div', 'mono muted', key),
    );
  const hops = detail.path.map((hop) =>
    h(
      'li',
      '',
      route(hop),
      h(
        'div',
        hop.is_origin ? 'stop origin' : 'stop',
        h('strong', '', hop.queue ?? '(unknown queue)'),
        hop.is_origin && badge('origin', ''),
        h('div', '', hop.reason, hop.count > 1 && ` ${hop.count} times`),
        h('div', 'muted', hop.time && [hop.count > 1 && 'first ', when(hop.time)]),
      ),
    ),
  );
  const end = h(
    'li',
    '',
    route(detail),
    h(
      'div',
      'stop',
      h('strong', '', detail.dlq),
      h('div', '', 'archived'),
      h('div', 'muted', when(detail.archived_at)),
    ),
  );
  return h('ol', 'path', hops, end);
}

/** @param {Event} event */
function event({ act, kind, at, by, to, note }) {
  return h(
    'p',
    '',
    badge(PAST_TENSE[kind]),
    to && `to ${destination(to)} `,
    h('span', 'muted', `by ${by} at `, h('a', { href: `/history?act=${act}` }, when(at))),
    note && h('q', '', note),
  );
}
