//! What a snapshot keeps of plain files, and what a restore does with them.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::project::{Project, step_from};

const VARIED: &str = r#"mkdir -p src/deep empty private; echo one > src/a; printf 'a\r\nb\0' > src/deep/b
    echo key > .env; chmod 600 .env; echo run > tool; chmod 751 tool; chmod 700 private; : > nothing
    ln -s src/a link; ln -s /nowhere dangling; ln -s src folder-link; echo odd > $'new\nline -x'; echo sp > ' f644 x'
    [ "$(uname)" != Linux ] || echo raw > $'\xff\xfe'"#;

#[test]
fn a_project_comes_back_exactly_after_its_contents_or_its_whole_folder_are_removed() {
    let project = Project::new(VARIED);
    let (contents, id) = (project.contents(), project.take());
    for damage in ["find . -mindepth 1 -delete", "cd ../..; rm -rf work"] {
        project.sh(damage);
        assert_eq!(project.notes(&project.restore(id)), [""; 0]);
        assert_eq!(project.contents(), contents);
        assert_eq!(project.take(), id);
    }
}

#[test]
fn a_restore_touches_only_what_differs_and_can_itself_be_undone() {
    let project = Project::new(VARIED);
    let (contents, id) = (project.contents(), project.take());
    project.sh(
        "echo two > src/a; chmod 644 .env; rm tool link; mkdir -p tool/x; echo 1 > tool/x/y; rmdir empty; : > empty",
    );
    let (later, inode) = (project.contents(), || project.root.join("src/deep/b").metadata().unwrap().ino());
    let untouched = inode();

    let preview = project.store().preview(&step_from(id)).unwrap();
    assert_eq!(project.contents(), later);
    let report = project.restore(id);
    assert_eq!((project.contents(), inode()), (contents, untouched));
    let expected = ["Changed .env", "Changed empty", "Added link", "Changed src/a", "Added tool", "Removed tool/x/y"];
    assert_eq!(project.files(&report.changes), expected);
    assert_eq!(preview.changes, report.changes);

    project.restore(report.replaced);
    assert_eq!(project.contents(), later);
}

#[test]
fn a_change_is_seen_even_in_the_same_tick_or_with_its_size_and_time_put_back() {
    let project = Project::new("echo 0 > a; touch -r a ../time");
    let ids = std::collections::HashSet::<_>::from_iter((100..300).map(|number| {
        std::fs::write(project.root.join("a"), number.to_string()).unwrap();
        project.take()
    }));
    assert_eq!(ids.len(), 200);

    project.sh("touch -r ../time a; sleep 0.1");
    let before = project.take();
    project.sh("printf abc > a; touch -r ../time a; sleep 0.1");
    assert_ne!(project.take(), before);
}

#[test]
fn a_restore_never_writes_through_a_link_or_into_a_file_that_has_another_name() {
    let project = Project::new("mkdir src ../outside; echo mine > src/a; echo mine > b; echo mine > c");
    let (contents, id) = (project.contents(), project.take());
    project.sh("rm -r src b c; ln -s ../outside src; echo theirs | tee ../b > ../c; ln -s ../b b; ln ../c c");
    project.restore(id);
    assert_eq!(project.contents(), contents);
    assert_eq!(project.sh("ls ../outside; cat ../b ../c"), "theirs\ntheirs\n");
}

#[test]
fn a_link_that_is_swapped_in_during_a_snapshot_is_never_followed() {
    let project =
        Project::new("mkdir src ../outside; echo mine > src/a; echo SECRET > ../outside/a; ln -s ../outside link");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..200_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                for (from, to) in [("src", "held"), ("link", "src"), ("held", "link")] {
                    std::fs::rename(project.root.join(from), project.root.join(to)).unwrap();
                }
            }
        });
        (0..300).for_each(|_| _ = project.take());
        is_done.store(true, Ordering::Relaxed);
    });
    project.take();
    // Objects are not compressed, so a search finds what they hold.
    assert_eq!(project.sh("grep -rl mine $STATE | wc -l; grep -rl SECRET $STATE | wc -l").replace(' ', ""), "1\n0\n");
}

#[test]
fn a_fifo_neither_stops_a_snapshot_nor_a_restore() {
    let project = Project::new("echo mine > a; mkdir build .git; mkfifo .gitignore .git/index");
    let id = project.take();
    project.sh("rm a; mkfifo a");
    project.restore(id);
    assert_eq!(project.sh("test -p .gitignore; test -f a; cat a"), "mine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_agent_made_unreadable_is_kept_and_keeps_its_permissions() {
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    let project = Project::new(
        "mkdir shut fixed; echo 1 > shut/a; echo 2 > b; echo 3 > fixed/c; chmod 0 shut/a shut b; chmod 555 fixed",
    );
    // Root may read anything, so this thread gives that right up.
    let mut sets = capabilities(None).unwrap();
    sets.effective -= CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH;
    set_capabilities(None, sets).unwrap();
    assert!(std::fs::read(project.root.join("b")).is_err());

    let (id, modes) = (project.take(), "stat -c %a shut b fixed");
    assert_eq!(project.sh(modes), "0\n0\n555\n");
    project.sh("chmod 700 shut fixed; rm -rf shut b fixed/c; chmod 555 fixed");
    assert_eq!(project.notes(&project.restore(id)), [""; 0]);
    assert_eq!(project.sh(modes), "0\n0\n555\n");
    assert_eq!(project.sh("chmod 700 shut fixed; chmod 600 shut/a b; cat shut/a b fixed/c"), "1\n2\n3\n");
}

#[test]
fn a_damaged_object_is_reported_and_never_replaces_a_file() {
    let project = Project::new("echo precious > a; echo other > b");
    let id = project.take();
    project.sh("echo later > a; rm b; for o in $(grep -rl precious $STATE); do sed s/precious/precioux/ $o > ../o; mv ../o $o; done");
    assert_eq!(project.notes(&project.restore(id)), ["a: Failed"]);
    assert_eq!(project.sh("ls -A; cat a b"), "a\nb\nlater\nother\n");
}

#[test]
fn a_change_anywhere_in_a_project_that_several_threads_scan_is_found() {
    let project = Project::new("for d in a b c d; do mkdir $d; (cd $d; seq 2500 | xargs touch); done; sleep 0.1");
    let before = project.take();
    project.sh("echo 1 > a/1; echo 2 > d/2500");
    assert_eq!(
        project.files(&project.store().changes(before, project.take()).unwrap()),
        ["Changed a/1", "Changed d/2500"]
    );
}
