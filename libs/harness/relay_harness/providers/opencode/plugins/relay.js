// What Relay tells its plugins, and their way to tell Relay.

import { spawnSync } from "node:child_process"

export const agent = JSON.parse(process.env.RELAY_OPENCODE_AGENT)

export function say(type, fields) {
  const event = { type, ...fields }
  if (agent.headless) {
    // Among ACP's own messages, it keeps its place before the end of the turn.
    const notification = { jsonrpc: "2.0", method: "_relay/event", params: event }
    process.stdout.write(JSON.stringify(notification) + "\n")
  } else {
    const [program, ...args] = agent.hook
    spawnSync(program, args, { input: JSON.stringify(event) })
  }
}
