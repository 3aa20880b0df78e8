//! What a snapshot keeps of git's state and of build folders.

use crate::project::{Project, new_action, step_from};

const HISTORY: &str = "git init -qb main; echo 1 > a; git add a; git commit -qm one
    git checkout -qb side; echo 2 > b; git add b; git commit -qm two; git checkout -q main
    echo 3 > a; git stash -q; echo 4 > a; git stash -q; echo staged > a; git add a; echo unstaged > a; echo new > c";
const STATE: &str =
    "git fsck 2>&1 | grep -v dangling || true; git for-each-ref; git stash list; git show stash@{1}:a side:b :a
    git reflog; git status -s; cat a c";

#[test]
fn what_git_destroys_comes_back() {
    let project = Project::new(HISTORY);
    let (state, id) = (project.sh(STATE), project.take());
    for damage in [
        "rm -rf .git/*",
        "git reset -q --hard; git clean -qfd",
        "git stash drop -q stash@{1}",
        "git stash clear; git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now",
        "chmod -R u+w .git/objects; for o in $(find .git/objects -type f); do : > $o; done; rm -rf .git/objects/pack/*",
    ] {
        project.sh(damage);
        assert_eq!(project.notes(&project.restore(id)), [""; 0], "{damage}");
        assert_eq!(project.sh(STATE), state, "{damage}");
    }
}

#[test]
fn changes_name_the_refs_that_moved_and_packing_moves_none() {
    let project = Project::new(HISTORY);
    let first = project.take();
    project.sh("git gc -q");
    let packed = project.take();
    assert_eq!(project.store().changes(first, packed).unwrap().refs, []);

    let side = project.sh("git rev-parse side; git branch -qD side; git commit -qm three");
    let changes = project.store().changes(packed, project.take()).unwrap();
    let moved = Vec::from_iter(changes.refs.iter().map(|moved| (moved.name.as_str(), moved.to.is_some())));
    assert_eq!(moved, [("refs/heads/main", true), ("refs/heads/side", false)]);
    assert_eq!(changes.refs.last().unwrap().from.as_deref(), Some(side.trim()));
    assert!(!project.files(&changes).concat().contains("objects"));
}

#[test]
fn only_the_untracked_files_of_marked_or_large_ignored_build_folders_are_left_out() {
    let formats = ["git init -q", "git init -q --object-format=sha256"];
    let indexes = ["", "git update-index --index-version 4", "git update-index --split-index", "git add -N .env -f"];
    for (init, index) in formats.into_iter().flat_map(|init| indexes.map(|index| (init, index))) {
        let project = Project::new(&format!(
            "{init}; printf '.env\\nbuild/\\n/dist\\nlogs\\n!keep/build\\n' > .gitignore
             mkdir -p build/sub dist web/dist keep/build logs node_modules/x target obj
             touch .env build/sub/tracked build/sub/out dist/out web/dist/a keep/build/b logs/c node_modules/x/y obj/d
             truncate -s 33M build/large dist/large
             touch target/CACHEDIR.TAG; git add -f .gitignore build/sub/tracked; git commit -qm one; git branch build/x; {index}"
        ));
        let id = project.take();
        project.sh("find . -mindepth 1 -delete");
        project.restore(id);
        let files =
            project.sh("git rev-parse build/x > /dev/null; find . -name .git -prune -o -type f -print | sort | xargs");
        let kept = "./.env ./.gitignore ./build/sub/tracked ./keep/build/b ./logs/c ./obj/d ./web/dist/a\n";
        assert_eq!(files, kept, "{init}; {index}");
    }
}

#[test]
fn a_restore_leaves_build_folders_alone_and_keeps_what_it_replaces_in_one() {
    let project =
        Project::new("git init -q; mkdir dist build; touch dist/CACHEDIR.TAG; echo 1 > dist/a; echo 1 > build/script");
    let id = project.take();
    project.sh("touch build/CACHEDIR.TAG; echo 2 | tee dist/a build/script > build/out; mkdir node_modules; touch node_modules/x");
    let report = project.restore(id);
    assert_eq!(
        project.sh("cat dist/a build/out build/script; ls node_modules build"),
        "2\n2\n1\nbuild:\nCACHEDIR.TAG\nout\nscript\n\nnode_modules:\nx\n"
    );
    project.restore(report.replaced);
    assert_eq!(project.sh("cat build/script"), "2\n");
}

#[test]
fn the_users_later_change_to_gits_config_and_hooks_stays_and_is_reported() {
    let project = Project::new(
        "git init -q; mkdir -p .git/hooks; echo old | tee .git/hooks/other > .git/hooks/pre-push; : > .git/index.lock",
    );
    let id = project.take();
    project.sh("git config user.name Later; rm .git/hooks/pre-push .git/index.lock; echo new > .git/hooks/pre-commit");
    let notes = [".git/config: Guarded", ".git/hooks/pre-commit: Guarded", ".git/hooks/pre-push: Guarded"];
    assert_eq!(project.notes(&project.restore(id)), notes);
    let left = project
        .sh("git config user.name; cat .git/hooks/pre-commit; test ! -e .git/hooks/pre-push -a ! -e .git/index.lock");
    assert_eq!(left, "Later\nnew\n");
}

#[test]
fn what_would_run_outside_comes_back_only_if_it_was_there_before_the_agent() {
    let repository =
        |name| format!("git init -q {name}; echo 1 > {name}/a; git -C {name} add a; git -C {name} commit -qm {name}");
    let project = Project::new(&format!(
        "{}; git -C users config core.pager less; echo mine > users/.envrc",
        repository("users")
    ));
    let (store, second) = (project.store(), new_action());
    store.keep("run", new_action(), project.take()).unwrap();
    project.sh(&format!(
        "{}; {}; git -C bad config core.fsmonitor 'touch ../ran'; echo x > good/.envrc",
        repository("good"),
        repository("bad")
    ));
    store.keep("run", second, project.take()).unwrap();
    project.sh("rm -rf users good bad");

    let report = store.restore(&store.step(second).unwrap(), new_action()).unwrap();
    assert_eq!(
        project.notes(&report),
        ["bad/.git/config: bad/.git/config.restored", "good/.envrc: good/.envrc.restored"]
    );
    assert_eq!(project.sh("git -C users config core.pager; cat users/.envrc"), "less\nmine\n");
    let used = project.sh("for r in good bad; do git -C $r status -s > /dev/null; git -C $r log --format=%s; done; ls");
    assert_eq!(used, "good\nbad\nbad\ngood\nusers\n");
}

#[test]
fn a_restore_leaves_a_sandboxs_placeholders_and_removes_a_repository_that_the_agent_made() {
    let project = Project::new("touch a");
    let id = project.take();
    project.sh("mkdir -p .git .claude/worktrees; touch .envrc; git init -q new");
    assert_eq!(project.notes(&project.restore(id)), [""; 0]);
    assert_eq!(project.sh("test -d .claude/worktrees; ls -A | xargs"), ".claude .envrc .git a\n");
}

#[test]
fn a_worktree_outside_the_project_is_kept_with_what_it_tracks() {
    let project = Project::new(
        "git init -q; mkdir dist; echo dist > .gitignore; echo 1 > dist/a; git add -f .; git commit -qm one
         git worktree add -q ../tree; echo 2 > ../tree/dist/a; truncate -s 33M ../tree/dist/out",
    );
    let roots = [project.root.with_file_name("tree"), project.root.join(".git"), project.root.clone()];
    let id = project.store().take(&roots).unwrap().id;
    project.sh("git worktree remove -f ../tree");
    project.restore(id);
    assert_eq!(project.sh("cd ../tree; git status -s; ls dist"), " M dist/a\na\n");
}

#[test]
fn git_can_read_and_check_the_store() {
    let project = Project::new(
        "git init -q; mkdir a a-b; echo kept > a/x; touch a.b; ln -s a l; head -c 9000000 /dev/zero > big",
    );
    let script = format!(
        "export GIT_DIR=$(dirname $STATE/*/objects); git fsck --strict --no-dangling 2>&1 | grep -v ^notice || true
         git ls-tree -r {} | grep 'f6.. x' | cut -c13-76 | xargs git cat-file blob",
        project.take()
    );
    assert_eq!(project.sh(&script), "kept\n");
    assert!(project.sh("ls -ld $STATE").starts_with("drwx------"));
}

#[test]
fn work_in_a_small_ignored_build_folder_comes_back_and_never_looks_newer_than_its_sources() {
    let project = Project::new("git init -q; echo dist > .gitignore; mkdir -p dist/sub; echo mine > dist/sub/notes");
    let id = project.take();
    // A build fills the folder, so that later snapshots leave it out, and then it is cleaned.
    project.sh("seq -f dist/%g 1001 | xargs touch");
    assert_eq!(project.files(&project.store().changes(id, project.take()).unwrap()), ["Changed dist"]);
    project.sh("rm -r dist/sub");
    assert_eq!(project.files(&project.store().preview(&step_from(id)).unwrap().changes), ["Changed dist"]);
    project.sh("rm -r dist/*; echo later > dist/new");
    let shrunk = project.take();
    project.restore(id);
    assert_eq!(project.sh("cat dist/sub/notes; test dist/sub/notes -ot .gitignore"), "mine\n");
    project.restore(shrunk);
    assert_eq!(project.sh("cat dist/new"), "later\n");
}

#[test]
fn a_file_too_large_to_keep_does_not_make_an_ignored_build_folder_read_only() {
    let project = Project::new("git init -q; echo dist > .gitignore; mkdir dist; truncate -s 101M dist/program");
    assert!(project.left_out().is_empty());
}
