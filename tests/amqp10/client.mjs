// An AMQP 1.0 application: client.mjs PORT VHOST ADDRESS, and then one of
//   send SET [VALUE]    sends a set of cases.mjs, and prints each message
//   reject | accept     consumes until it is killed, and prints each message

import { createHash } from 'node:crypto';
import rhea from 'rhea';

import { cases } from './cases.mjs';

const [port, vhost, address, action, set, value] = process.argv.slice(2);
const PROPERTIES = 0x73;
const decode = rhea.message.decode;

/** The sections from the properties on, which nobody may change, are given by their hash. */
function describe(bytes) {
  const reader = new rhea.types.Reader(bytes);
  while (bytes[reader.position + 2] < PROPERTIES) reader.read();
  const bare = createHash('sha256').update(bytes.subarray(reader.position)).digest('hex');
  // The body may be one that rhea cannot read.
  while (bytes[reader.position + 2] <= PROPERTIES + 1) reader.read();
  const head = decode(bytes.subarray(0, reader.position));
  const body = bytes.subarray(reader.position, reader.position + 64).toString('latin1');
  return { ...head, bare, body };
}

const shorten = (_, value) => (typeof value === 'string' ? value.slice(0, 400) : value);
const print = (message) => console.log(JSON.stringify(message, shorten));

const connection = rhea.connect({
  host: '127.0.0.1',
  port,
  hostname: `vhost:${vhost}`,
  username: 'guest',
  password: 'guest',
  max_frame_size: 131072,
  reconnect: false,
});

if (action === 'send') {
  const messages = cases[set](value);
  const sender = connection.open_sender(address);
  let [sent, accepted] = [0, 0];
  sender.on('sendable', () => {
    for (; sent < messages.length && sender.sendable(); sent++) {
      print(describe(messages[sent]));
      sender.send(messages[sent], undefined, 0);
    }
  });
  sender.on('accepted', () => ++accepted === messages.length && connection.close());
  for (const outcome of ['released', 'rejected']) {
    sender.on(outcome, () => {
      throw new Error(`a message was ${outcome}`);
    });
  }
} else {
  rhea.message.decode = describe;
  const receiver = connection.open_receiver({ source: address, autoaccept: false });
  receiver.on('message', ({ message, delivery }) => {
    print(message);
    delivery[action]();
  });
}
