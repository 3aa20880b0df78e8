# The reference filesystem server. It keeps every tool within the folders on its command line.
programs: ["@modelcontextprotocol/server-filesystem", mcp-server-filesystem, mcp/filesystem]
folders_are_arguments: true
entries:
  # These paths have no `base`, because releases differ on where a relative path starts.
  - risk: read
    tools: { read_file: path head? tail?, read_media_file: path, read_text_file: path head? tail? }
    needs: { reaches_secrets: true }
    keys: |
      # The gate keeps its keys within this server's folders. To be checked, a path must be absolute.
      arguments: { path: { kind: path, never: ${secrets} } }

  - risk: read
    tools: { read_multiple_files: paths }
    needs: { reaches_secrets: true }
    keys: |
      arguments: { paths: { kind: path, never: ${secrets} } }

  - risk: read
    tools:
      directory_tree: path excludePatterns?
      get_file_info: path
      list_allowed_directories: ""
      list_directory: path
      list_directory_with_sizes: path sortBy?
      read_file: path head? tail?
      read_media_file: path
      read_multiple_files: paths
      read_text_file: path head? tail?
      search_files: path pattern excludePatterns?

  # `write_file` has no rollback, because the server has no tool that deletes a new file.
  # A preview needs a release whose results are structured. An earlier one returns a JSON file as if it were a record.
  - risk: external
    tools: { write_file: path content }
    titles: { write_file: "Write {args.path}" }
    needs: &previewed { folders: true, output_schema: true, tools: [read_text_file] }
    keys: &previewed_write |
      resource: "path:{args.path}"
      arguments:
        path: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
      approval: { remember: ${local_files} }
      execution: { repeat_seconds: 0 }
      preview:  # The reviewer sees the file as it is now.
        tool: ${read_text_file}
        arguments: { path: "{args.path}" }
        absent_errors: [ENOENT, Parent directory does not exist]

  - risk: external
    tools: { create_directory: path, write_file: path content }
    titles: { create_directory: "Create the folder {args.path}", write_file: "Write {args.path}" }
    needs: { folders: true }
    keys: &write |
      resource: "path:{args.path}"
      arguments:
        path: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
      approval: { remember: ${local_files} }
      execution: { repeat_seconds: 0 }

  # The rollback needs a release whose results are structured. It restores text, and not bytes that are not UTF-8.
  - risk: reversible
    tools: { edit_file: path edits dryRun? }
    titles: { edit_file: "Edit {args.path}" }
    needs: { folders: true, output_schema: true, reaches_secrets: false, tools: [read_text_file, write_file] }
    keys: |
      resource: "path:{args.path}"
      arguments:
        path: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
      approval: { required: true, remember: ${local_files} }
      rollback:  # For a day, `trainstop rollback` can put the old text back.
        before: { tool: ${read_text_file}, arguments: { path: "{args.path}" } }
        tool: ${write_file}
        arguments: { path: "{args.path}", content: "{before.content}" }
      preview:  # The reviewer sees the file as it is now.
        tool: ${read_text_file}
        arguments: { path: "{args.path}" }
        absent_errors: [ENOENT, Parent directory does not exist]

  - risk: external
    tools: { edit_file: path edits dryRun? }
    titles: { edit_file: "Edit {args.path}" }
    needs: *previewed
    keys: *previewed_write

  - risk: external
    tools: { edit_file: path edits dryRun? }
    titles: { edit_file: "Edit {args.path}" }
    needs: { folders: true }
    keys: *write

  - risk: external
    tools: { move_file: source destination }
    titles: { move_file: "Move {args.source} to {args.destination}" }
    needs: *previewed
    keys: |
      arguments:
        source: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
        destination: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
      approval: { remember: ${local_files} }
      execution: { repeat_seconds: 0 }
      preview:  # The reviewer sees whether a file is at the destination.
        tool: ${read_text_file}
        arguments: { path: "{args.destination}" }
        absent_errors: [ENOENT, Parent directory does not exist]

  - risk: external
    tools: { move_file: source destination }
    titles: { move_file: "Move {args.source} to {args.destination}" }
    needs: { folders: true }
    keys: |
      arguments:
        source: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
        destination: { kind: path, base: ${base}, only: ${within}, never: ${own_files} }
      approval: { remember: ${local_files} }
      execution: { repeat_seconds: 0 }
