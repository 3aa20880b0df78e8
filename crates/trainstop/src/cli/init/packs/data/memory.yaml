# The reference memory server. Its tools that add never replace anything. Deleting an entity also deletes its
# relations, which no single call could put back.
programs: ["@modelcontextprotocol/server-memory", mcp-server-memory, mcp/memory]
entries:
  - risk: read
    tools: { open_nodes: names, read_graph: "", search_nodes: query }

  - risk: external
    tools: { add_observations: observations, create_entities: entities, create_relations: relations }
    titles:
      add_observations: Add observations to the memory
      create_entities: Add entities to the memory
      create_relations: Add relations to the memory
    keys: |
      approval: { remember: { days: 30, group: ${upstream} } }
      execution: { repeat_seconds: 0 }

  - risk: external
    tools: { delete_entities: entityNames }
    titles: { delete_entities: Delete entities and their relations from the memory }
    needs: { tools: [open_nodes] }
    keys: |
      approval: { remember: never }
      preview: { tool: ${open_nodes}, arguments: { names: "{args.entityNames}" } }  # The reviewer sees the entities.

  - risk: external
    tools: { delete_entities: entityNames, delete_observations: deletions, delete_relations: relations }
    titles:
      delete_entities: Delete entities and their relations from the memory
      delete_observations: Delete observations from the memory
      delete_relations: Delete relations from the memory
    keys: |
      approval: { remember: never }
