use std::fs;
use std::path::PathBuf;

use longarm_link::worker::{Limits, SandboxId};
use longarm_sandbox::{Sandbox, Start};
use serde_json::json;

use crate::rig::{self, Rig, call, guest_in_proc, new_id, sh, try_sh, wait_for};

const LIMIT: u64 = 16 << 20;
const UNTIL_FULL: &str = "timeout 20 sh -c 'until [ -s /run/disk-full ]; do sleep 0.01; done'";
const UNTIL_FREE: &str = "timeout 20 sh -c 'while [ -e /run/disk-full ]; do sleep 0.01; done'";

async fn start(rig: &Rig, id: &SandboxId) -> Sandbox {
    let limits = Limits { disk_bytes: Some(LIMIT), ..Limits::default() };
    rig.driver.start(id, &Start { limits, root: None }, "").await.unwrap()
}

fn watcher_in_proc(rig: &Rig, id: &SandboxId) -> Option<PathBuf> {
    let record = fs::read(rig.directory.join(format!("sandboxes/{id}/running.json"))).unwrap();
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    record["watcher"]["pid"].as_u64().map(|pid| format!("/proc/{pid}").into())
}

pub async fn one_file_stops_at_the_limit_and_deleting_it_recovers() {
    let rig = Rig::new().await;
    let sandbox = start(&rig, &new_id()).await;
    assert_eq!(sandbox.attached.isolation.limits.disk_bytes, Some(LIMIT));
    let (succeeded, text) = try_sh(&sandbox, "touch large; fallocate --keep-size -l 64M large").await;
    assert!(!succeeded && text.contains("supported"), "{text}");
    sh(&sandbox, "sleep 600 & echo $! >/run/bystander").await;

    assert!(!try_sh(&sandbox, "head -c 64M /dev/zero >large").await.0);
    let text = sh(&sandbox, &format!("{UNTIL_FULL}; cat /run/disk-full; stat -c %s large")).await;
    assert!(text.contains("its limit is 16 MiB"), "{text}");
    assert!(text.lines().last().unwrap().parse::<u64>().unwrap() <= LIMIT);
    assert!(try_sh(&sandbox, "head -c 1M /dev/zero >more").await.1.contains("File size limit exceeded"));
    assert!(!call(&sandbox, "write", json!({ "file_path": "more", "content": "x".repeat(1 << 20) })).await.0);

    sh(&sandbox, &format!("rm large; {UNTIL_FREE}")).await;
    sh(&sandbox, "head -c 8M /dev/zero >more; kill -0 $(cat /run/bystander)").await;
}

/// Each filler ends by itself, and successfully, if nothing stops it.
pub async fn fillers_are_killed_and_told_why() {
    let rig = Rig::new().await;
    let sandbox = start(&rig, &new_id()).await;
    let shut = if rig::has_many_ids() { "chown 9:9 ." } else { "true" };
    for filler in [
        "for n in $(seq 500); do head -c 1M /dev/zero >$n; sleep 0.02; done",
        "for n in $(seq 500); do touch $n-{1..200}; sleep 0.02; done",
        "for n in $(seq 500); do exec {fd}>gone; rm gone; head -c 1M /dev/zero >&$fd; sleep 0.02; done",
    ] {
        let script = format!("(mkdir -m 0 /usr/local/heap; cd /usr/local/heap; {shut}; {filler})");
        let (succeeded, text) = try_sh(&sandbox, &script).await;
        assert!(!succeeded && text.contains("Disk limit reached"), "{filler}: {text}");
        // A `touch` that was forked after the watcher listed the processes is not killed, and may outlast one `rm`.
        let remove = "timeout 20 sh -c 'until rm -r /usr/local/heap 2>/dev/null; do sleep 0.01; done'";
        sh(&sandbox, &format!("{remove} && {UNTIL_FREE}")).await;
    }
}

pub async fn a_full_sandbox_is_still_full_after_a_restart() {
    let (rig, id) = (Rig::new().await, new_id());
    sh(&rig.start(&id).await, "head -c 20M /dev/zero >large").await;
    assert_eq!(watcher_in_proc(&rig, &id), None, "no limit, no watcher");
    rig.driver.stop(&id).await.unwrap();
    sh(&start(&rig, &id).await, &format!("{UNTIL_FULL}; rm large; {UNTIL_FREE}")).await;
}

pub async fn the_watcher_lasts_exactly_as_long_as_its_sandbox() {
    let (mut rig, id) = (Rig::new().await, new_id());
    let _held = start(&rig, &id).await;
    let watcher = watcher_in_proc(&rig, &id).unwrap();
    rig.reopen().await;
    assert_eq!(rig.driver.rejoin(&id).await.unwrap().unwrap().attached.isolation.limits.disk_bytes, Some(LIMIT));
    rig.driver.stop(&id).await.unwrap();
    assert!(!watcher.exists());

    for victim in 0..2 {
        let sandbox = start(&rig, &id).await;
        let both = [guest_in_proc(&sandbox), watcher_in_proc(&rig, &id).unwrap()];
        rig::kill(&both[victim]);
        wait_for("both to be reaped", || !both.iter().any(|process| process.exists())).await;
        assert!(rig.driver.rejoin(&id).await.unwrap().is_none());
    }
}
