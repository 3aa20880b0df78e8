//! Tests that a pause stops everything in a sandbox, and that nothing inside is the worse for it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::fixture::*;

/// How long a test watches for something that must not happen.
const WATCH: Duration = Duration::from_millis(150);

/// Appends to `ticks` from several threads and from processes that come and go, under a timer that sends `SIGCONT`.
const RESTLESS: &str = r#"
import ctypes, os, signal, struct, subprocess, threading, time
libc = ctypes.CDLL(None)
timer = ctypes.c_void_p()
assert libc.timer_create(1, struct.pack("Qii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer)) == 0
assert libc.timer_settime(timer, 0, struct.pack("4q", 0, 5_000_000, 0, 5_000_000), None) == 0
assert libc.prctl(4, 0, 0, 0, 0) == 0  # This asks not to be dumpable.
def tick():
    while True:
        with open("ticks", "a") as ticks: ticks.write("t")
        time.sleep(0.005)
for _ in range(3): threading.Thread(target=tick).start()
while True: subprocess.run(["sh", "-c", "echo >> ticks &"])
"#;

#[tokio::test]
async fn nothing_runs_until_the_last_guard_is_dropped() {
    let site = Fixture::new().await;
    site.files.write("project/restless.py", RESTLESS);
    site.output("python3 restless.py &").await;
    let ticks = || site.files.read("project/ticks").len();
    for _ in 0..5 {
        let before = ticks();
        eventually("the processes go on", || ticks() > before).await;
        let (first, second) = (site.sandbox.pause().await.unwrap(), site.sandbox.pause().await.unwrap());
        let paused = ticks();
        drop(first);
        sleep(WATCH).await;
        assert_eq!(ticks(), paused);
        drop(second);
    }
}

#[tokio::test]
async fn no_command_starts_during_a_pause() {
    let site = Fixture::new().await;
    let guard = site.sandbox.pause().await.unwrap();
    let mut run = std::pin::pin!(site.output("touch ran"));
    assert!(timeout(WATCH, &mut run).await.is_err());
    assert!(!site.files.path("project/ran").exists());
    drop(guard);
    run.await;
    assert!(site.files.path("project/ran").exists());
}

#[tokio::test]
async fn job_control_sees_no_pause_and_a_stopped_job_stays_stopped() {
    let site = Fixture::new().await;
    let line = "set -m; trap 'echo continued' CONT
        sleep 300 & job=$!; sh -c \"kill -STOP $job; touch ready; until [ -e go ]; do sleep 0.02; done\"; echo code $?
        grep State /proc/$job/status; kill -KILL $job";
    let running = site.start(&format!("{{ {line}; }} 2>/dev/null")).await;
    site.wait_for_file("project/ready").await;
    for _ in 0..10 {
        drop(site.sandbox.pause().await.unwrap());
    }
    site.output("touch go").await;
    assert_eq!(finish(running).await.1, "code 0\nState:\tT (stopped)\n");
}

#[tokio::test]
async fn a_signal_that_comes_during_a_pause_is_delivered_after_it() {
    let site = Fixture::new().await;
    let running = site.start("trap 'exit 7' TERM; touch ready; while :; do sleep 0.02; done").await;
    site.wait_for_file("project/ready").await;
    let guard = site.sandbox.pause().await.unwrap();
    running.0.signal(15);
    drop(guard);
    assert_eq!(finish(running).await.0.exit.code(), 7);
}

#[tokio::test]
async fn a_pause_fails_while_a_debugger_is_attached_and_leaves_nothing_stopped() {
    let site = Fixture::new().await;
    let debugger = "import ctypes, os, time
if os.fork() == 0:
    assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0
    open('ready', 'w')
while not os.path.exists('go'): time.sleep(0.02)";
    site.files.write("project/debugger.py", debugger);
    let running = site.start("python3 debugger.py").await;
    site.wait_for_file("project/ready").await;
    assert!(site.sandbox.pause().await.err().unwrap().0.contains("a debugger is attached"));
    site.output("touch go").await;
    assert_eq!(finish(running).await.0.exit.code(), 0);
}

#[tokio::test]
async fn the_kernel_cannot_be_given_work_to_do_during_a_pause() {
    let site = Fixture::new().await;
    let setup = "import ctypes as c; print(c.CDLL(None, use_errno=True).syscall(425, 1, bytes(120)), c.get_errno())";
    assert_eq!(site.output(&format!("python3 -c '{setup}'")).await, "-1 38\n", "io_uring_setup must be missing");
}
