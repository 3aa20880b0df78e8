# Playwright MCP. Several tools that it calls read-only write their result to `filename`, which may be any file in the
# server's working folder. Older releases say `ref` where newer ones say `target`.
programs: ["@playwright/mcp", playwright-mcp, mcp-server-playwright, mcr.microsoft.com/playwright/mcp, mcp/playwright]
entries:
  - risk: read
    tools:
      browser_console_messages: level? all? onlyErrors?
      browser_network_requests: static? includeStatic? filter? all?
      browser_snapshot: target? depth? boxes?
      browser_wait_for: time? text? textGone?

  - risk: external
    tools:
      browser_console_messages: filename level? all?
      browser_find: filename text? regex? maxResults?
      browser_network_request: filename index part?
      browser_network_requests: filename static? includeStatic? filter? all?
      browser_snapshot: filename target? depth? boxes?
    keys: |
      # This only looks at the page, and runs unasked, unless it is told to write a file.
      arguments: { filename: { kind: path, base: ${cwd}, allow: [], never: ${own_files} } }
      approval: { required: false, remember: never }
      execution: { repeat_seconds: 0 }

  - risk: external
    tools: { browser_take_screenshot: filename element? target? ref? type? fullPage? scale? raw? }
    titles: { browser_take_screenshot: Save a screenshot }
    keys: |
      # This runs unasked, unless it names the file, which it could overwrite.
      arguments:
        filename: { kind: path, base: ${cwd}, only: ["**/*.png", "**/*.jpg", "**/*.jpeg", "**/*.webp"], allow: [] }
      approval: { required: false, remember: { group: ${upstream}, folders: [${cwd}] } }
      execution: { repeat_seconds: 0 }

  - risk: external
    tools: { browser_navigate: url, browser_tabs: action url index? isolatedContext? }
    titles: { browser_navigate: "Open {args.url}", browser_tabs: "Browser tabs: {args.action}" }
    keys: |
      # Each new site asks, unless you list it under `allow`. The gate does not see where a click or a redirect leads.
      arguments: { url: { kind: url, allow: [] } }
      approval: { remember: { group: ${upstream} } }
      execution: { repeat_seconds: 0 }

  - risk: external
    tools:
      browser_click: element? target? ref? doubleClick? button? modifiers?
      browser_close: ""
      browser_drag: startElement? startTarget? startRef? endElement? endTarget? endRef?
      browser_emulate_media: colorScheme? reducedMotion? forcedColors? contrast? media?
      browser_fill_form: fields
      browser_handle_dialog: accept promptText?
      browser_hover: element? target? ref?
      browser_mouse_click_xy: x y element? button? clickCount? delay?
      browser_mouse_down: button?
      browser_mouse_drag_xy: startX startY endX endY element?
      browser_mouse_move_xy: x y element?
      browser_mouse_up: button?
      browser_mouse_wheel: deltaX deltaY
      browser_navigate_back: ""
      browser_press_key: key
      browser_resize: width height
      browser_select_option: values element? target? ref?
      browser_tabs: action index?
      browser_type: text element? target? ref? submit? slowly?
    titles:
      browser_click: Click on the page
      browser_fill_form: Fill in a form on the page
      browser_handle_dialog: Answer the page's dialog
      browser_press_key: "Press {args.key} on the page"
      browser_select_option: Choose an option on the page
      browser_type: Type on the page
    keys: |
      approval: { remember: { group: ${upstream} } }
      execution: { repeat_seconds: 0 }

  - risk: external
    tools:
      browser_drop: element? target? paths? data?
      browser_evaluate: function element? target? ref? filename?
      browser_file_upload: paths
      browser_run_code: code filename?
      browser_run_code_unsafe: code filename?
    titles:
      browser_drop: Drop files or data on the page
      browser_evaluate: Run JavaScript in the page
      browser_file_upload: Upload files to the page
      browser_run_code: Run code on this machine
      browser_run_code_unsafe: Run code on this machine
    keys: |
      approval: { remember: never }
