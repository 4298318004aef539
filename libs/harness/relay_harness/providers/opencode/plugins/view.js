// The plugin for OpenCode's terminal interface. It tells `terminal.py` whether the input box can be
// typed into, and opens the conversation that the agent resumes.

import { agent, emit } from "./relay.js"

const LOOK_EVERY_MS = 100

async function resume(api, sessionID) {
  const { data } = await api.client.session.get({ sessionID })
  if (data) api.route.navigate("session", { sessionID })
}

function knows(api, model) {
  const [provider, ...name] = model.split("/")
  return api.state.provider.some(({ id, models }) => id === provider && name.join("/") in models)
}

function view(api) {
  const box = api.renderer.currentFocusedEditor
  return {
    dialog: api.ui.dialog.open,
    box: !box ? null : box.plainText ? "filled" : "empty",
    sessionID: api.route.current.params?.sessionID ?? null,
  }
}

async function watch(api) {
  while (!api.state.ready) await Bun.sleep(LOOK_EVERY_MS)
  // Given an unknown model, OpenCode would quietly use another.
  if (agent.model && !knows(api, agent.model)) return emit("unknown_model")
  if (agent.resume) await resume(api, agent.resume)
  let reported
  while (true) {
    const current = view(api)
    if (!Bun.deepEquals(current, reported)) emit("view", current)
    reported = current
    await Bun.sleep(LOOK_EVERY_MS)
  }
}

export default { id: "relay", tui: async (api) => void watch(api) }
