- name: one remembered approval covers additions, and no deletion
  run: { agent: agent }
  steps:
    - call: { tool: open_nodes, arguments: { names: [Ana] } }
      expect: { status: completed }
    - call: { tool: create_entities, arguments: { entities: [] } }
      expect: { status: waiting_approval }
    - vote: { by: me, decision: approve, remember: days }
    - call: { tool: add_observations, arguments: { observations: [] } }
      expect: { status: completed }
    - call: { tool: delete_entities, arguments: { entityNames: [Ana] } }
      expect: { status: waiting_approval, effects: 1 }
