# GitHub's own server, and the earlier reference server. The reads listed here are those of the reference server, which
# marks none. GitHub's own server marks its reads, and the general rules accept them. No write has a rollback, because
# GitHub notifies people at once.
programs:
  - github-mcp-server
  - ghcr.io/github/github-mcp-server
  - "@modelcontextprotocol/server-github"
  - mcp-server-github
  - mcp/github
hosts: [api.githubcopilot.com]
entries:
  - risk: read
    tools:
      get_file_contents: owner repo path branch?
      get_issue: owner repo issue_number
      get_pull_request: owner repo pull_number
      get_pull_request_comments: owner repo pull_number
      get_pull_request_files: owner repo pull_number
      get_pull_request_reviews: owner repo pull_number
      get_pull_request_status: owner repo pull_number
      list_commits: owner repo sha? page? perPage?
      list_issues: owner repo direction? labels? page? per_page? since? sort? state?
      list_pull_requests: owner repo state? head? base? sort? direction? per_page? page?
      search_code: q order? page? per_page?
      search_issues: q order? page? per_page? sort?
      search_repositories: query page? perPage?
      search_users: q order? page? per_page? sort?

  - risk: external
    tools:
      add_issue_comment: owner repo issue_number body comment_id? reaction?
      update_issue: owner repo issue_number title? body? assignees? milestone? labels? state?
    titles:
      add_issue_comment: "Comment on {args.owner}/{args.repo}#{args.issue_number}"
      update_issue: "Change {args.owner}/{args.repo}#{args.issue_number}"
    keys: |
      resource: "issue:{args.owner}/{args.repo}#{args.issue_number}"
      arguments: { owner: { kind: name }, repo: { kind: name } }
      approval: { remember: run }

  - risk: external
    tools:
      add_comment_to_pending_review: owner repo pullNumber body path subjectType line? side? startLine? startSide?
      update_pull_request: owner repo pullNumber title? body? base? draft? maintainer_can_modify? reviewers? state?
    titles:
      add_comment_to_pending_review: "Draft a review comment on {args.owner}/{args.repo}#{args.pullNumber}"
      update_pull_request: "Change {args.owner}/{args.repo}#{args.pullNumber}"
    keys: |
      resource: "issue:{args.owner}/{args.repo}#{args.pullNumber}"
      arguments: { owner: { kind: name }, repo: { kind: name } }
      approval: { remember: run }

  - risk: external
    tools:
      merge_pull_request: owner repo pullNumber commit_title? commit_message? merge_method?
      pull_request_review_write: owner repo pullNumber method body? commitID? event? threadId?
    titles:
      merge_pull_request: "Merge {args.owner}/{args.repo}#{args.pullNumber}"
      pull_request_review_write: "Review {args.owner}/{args.repo}#{args.pullNumber}: {args.method}"
    keys: |
      resource: "issue:{args.owner}/{args.repo}#{args.pullNumber}"
      arguments: { owner: { kind: name }, repo: { kind: name } }
      approval: { remember: never }

  - risk: external
    tools:
      create_pull_request_review: owner repo pull_number body event commit_id? comments?
      merge_pull_request: owner repo pull_number commit_title? commit_message? merge_method?
    titles:
      create_pull_request_review: "Review {args.owner}/{args.repo}#{args.pull_number}"
      merge_pull_request: "Merge {args.owner}/{args.repo}#{args.pull_number}"
    keys: |
      resource: "issue:{args.owner}/{args.repo}#{args.pull_number}"
      arguments: { owner: { kind: name }, repo: { kind: name } }
      approval: { remember: never }

  - risk: external
    tools:
      create_branch: owner repo branch from_branch?
      create_or_update_file: owner repo branch path content message sha? allow_symlink_write?
      delete_file: owner repo branch path message
      push_files: owner repo branch files message
    titles:
      create_branch: "Create the branch {args.branch} in {args.owner}/{args.repo}"
      create_or_update_file: "Commit {args.path} to {args.branch} of {args.owner}/{args.repo}"
      delete_file: "Delete {args.path} from {args.branch} of {args.owner}/{args.repo}"
      push_files: "Commit files to {args.branch} of {args.owner}/{args.repo}"
    keys: |
      resource: "branch:{args.owner}/{args.repo}#{args.branch}"
      arguments: { owner: { kind: name }, repo: { kind: name } }
      approval: { remember: run }

  - risk: external
    tools:
      create_issue: owner repo title body? assignees? milestone? labels?
      create_pull_request: owner repo title head base body? draft? maintainer_can_modify? reviewers?
      fork_repository: owner repo organization?
      issue_write: >-
        owner repo method issue_number? title? body? assignees? labels? milestone? state? state_reason? duplicate_of?
        issue_fields? type?
    titles:
      create_issue: "Open an issue in {args.owner}/{args.repo}"
      create_pull_request: "Open a pull request from {args.head} to {args.base} in {args.owner}/{args.repo}"
      fork_repository: "Fork {args.owner}/{args.repo}"
      issue_write: "Issue in {args.owner}/{args.repo}: {args.method}"
    keys: |
      approval: { remember: never }

  - risk: critical
    tools: { delete_repository: owner repo }
    titles: { delete_repository: "Delete the repository {args.owner}/{args.repo}" }
    keys: |
      resource: "repository:{args.owner}/{args.repo}"
      arguments: { owner: { kind: name }, repo: { kind: name } }
      approval: { reviewer_role: reviewer }  # Approving a `critical` call takes a passkey or a one-time code.
