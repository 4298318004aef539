// Relay's billing and permission modes, put over the user's config.

// A catch-all with exceptions is a default, and the step's mode takes its place.
function denyRules(permission = {}) {
  const rules = Object.entries(permission).map(([name, rule]) => {
    const all = Object.entries(typeof rule === "string" ? { "*": rule } : rule)
    const denied = all.filter(([, action]) => action === "deny")
    const kept = denied.filter(([pattern]) => pattern !== "*" || denied.length === all.length)
    return [name, Object.fromEntries(kept)]
  })
  return Object.fromEntries(rules.filter(([name]) => name !== "*"))
}

// Some permissions take no patterns, and the terminal interface refuses a config that gives any.
function plain(permission) {
  const rules = Object.entries(permission).filter(([, rule]) => Object.keys(rule).length)
  const short = (rule) => (Object.keys(rule).join() === "*" ? rule["*"] : rule)
  return Object.fromEntries(rules.map(([name, rule]) => [name, short(rule)]))
}

export function keepToPlans(config, subscriptions) {
  if (!subscriptions) return
  const enabled = config.enabled_providers ?? subscriptions
  config.enabled_providers = enabled.filter((id) => subscriptions.includes(id))
  config.provider = {}
}

export function restrict(config, step) {
  config.instructions = [...(config.instructions ?? []), ...step.instructions]
  config.experimental = { ...config.experimental, continue_loop_on_deny: step.allow_denials }
  // An agent's own rules come after the common ones, and the last match wins.
  const agent = { permission: plain(denyRules(config.permission)) }
  Object.assign(config, step.config, { permission: plain(step.config.permission) })
  // Last, since OpenCode goes on after an error here, but not without its default agent.
  config.agent = {
    [step.agent]: { ...agent, mode: "primary" },
    general: agent,
    explore: agent,
    build: { disable: true },
    plan: { disable: true },
  }
}
