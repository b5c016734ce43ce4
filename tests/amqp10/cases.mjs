// The messages that the client can send, by the name of their set. Each is encoded already.

import { readFileSync } from 'node:fs';
import rhea from 'rhea';

const { types, message } = rhea;
const MIB = 1 << 20;
const UUID = Buffer.from('00112233445566778899aabbccddeeff', 'hex');

const NULL_BODY_BYTES = 4;

const data = (content) => message.data_section(Buffer.from(content));

/** rhea would write the footer before the body, which the broker refuses. */
function encode(id, { footer, ...fields }) {
  const start = message.encode({ message_id: id, durable: true, ...fields });
  if (!footer) return start;
  const end = new types.Writer();
  end.write(types.described(types.wrap_ulong(0x78), types.wrap_symbolic_map(footer)));
  return Buffer.concat([start, end.toBuffer()]);
}

/** For what rhea will not write: the sections after the properties, in hex. */
function handWritten(id, hex) {
  const start = encode(id, {}).subarray(0, -NULL_BODY_BYTES);
  return Buffer.concat([start, Buffer.from(hex.replaceAll(' ', ''), 'hex')]);
}

function deepList(levels) {
  const heads = Array.from({ length: levels }, (_, level) => {
    const size = (levels - level) * 9 - 4;
    return `d0${size.toString(16).padStart(8, '0')}00000001`;
  });
  return `${heads.join('')}45`;
}

const everything = () =>
  encode('everything', {
    priority: 7,
    ttl: 600000,
    delivery_annotations: { 'x-hop': 'one' },
    message_annotations: { 'x-opt-region': 'annotated-eu', 'x-opt-tries': types.wrap_ushort(3) },
    user_id: Buffer.from('guest'),
    to: '/exchanges/elsewhere',
    subject: 'order.created',
    reply_to: '/queues/replies',
    correlation_id: types.wrap_uuid(UUID),
    content_type: 'application/json',
    content_encoding: 'utf-8',
    absolute_expiry_time: new Date('2099-01-01T00:00:00.123Z'),
    creation_time: new Date('2026-01-01T00:00:00.456Z'),
    group_id: 'customer-77',
    group_sequence: 12,
    reply_to_group_id: 'replies-5',
    application_properties: {
      tenant: 'acme',
      nothing: null,
      flag: true,
      ubyte: types.wrap_ubyte(200),
      short: types.wrap_short(-2),
      ulong: types.wrap_ulong(Buffer.alloc(8, 0xff)),
      double: types.wrap_double(1.5),
      char: types.wrap_char(0x1f600),
      time: new Date('2026-02-03T04:05:06.789Z'),
      binary: Buffer.from([0, 0xff]),
      symbol: types.wrap_symbol('sym'),
    },
    body: data('{"order":1}'),
    footer: { 'x-opt-signature': 'signed-by-shop' },
  });

const kinds = () => [
  everything(),
  encode('parts', { body: message.data_sections(['{"or', '', 'der":2}'].map(Buffer.from)) }),
  encode('string', { body: '{"order":3}' }),
  encode('binary', { body: Buffer.from([0xff, 0, 1]) }),
  encode('map', { body: { order: 4, key: types.wrap_uuid(UUID) }, footer: { 'x-end': 'of-map' } }),
  encode('sequences', { body: message.sequence_sections([[1, 'first-row'], [true]]) }),
  encode('null', {}),
  encode('empty', { body: data('') }),
  encode('frames', { body: data('f'.repeat(MIB / 2)) }),
  encode('large', { body: data(`${'l'.repeat(3 * MIB)}end-of-large`), footer: { 'x-end': 1 } }),
  encode('large-list', { body: ['v'.repeat(2 * MIB), 'end-of-list'] }),
  encode('large-sections', {
    subject: 'bulky',
    message_annotations: { 'x-opt-trace': 't'.repeat(MIB) },
    application_properties: { bulk: `${'b'.repeat(MIB)}end-of-property`, after: 'bulk' },
    body: data('small'),
  }),
  encode('i'.repeat(300), { body: data('long id') }),
  handWritten('not-utf-8', '005374 c1 08 02 a10161 a102fffe  005377 a1 02 fffe'),
  handWritten('wide', '005374 d1 0000000f 00000002 b10000000161 7000000001  005375 b0 00000001 78'),
  handWritten('described', '005377 00 a303612e62 c0 03 02 4142'),
  handWritten('endless-array', '005377 f0 00000005 ffffffff 40'),
  handWritten('deep', `005377 ${deepList(20000)}`),
];

export const cases = {
  kinds,
  numbered: (count) =>
    Array.from({ length: Number(count) }, (_, number) =>
      encode(`m-${number}`, { subject: 'numbered', body: data(`{"order":${number}}`) }),
    ),
  sized: (bytes) => [encode('m-0', { body: data(Buffer.alloc(Number(bytes), 'sized')) })],
  listed: (file) =>
    JSON.parse(readFileSync(file)).map(({ id, body, ...fields }) =>
      encode(id, { ...fields, body: data(Buffer.from(body, 'base64')) }),
    ),
  foreign: () => [
    encode('foreign', {
      user_id: Buffer.from('guest'),
      subject: 'kept',
      application_properties: {
        'x-exception-type': 'OutOfStockError',
        secret: 's',
        tenant: 'acme',
      },
      body: '{"order":5}',
    }),
  ],
};
