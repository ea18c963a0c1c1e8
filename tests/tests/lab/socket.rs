//! Who may use the control socket, and what a slow caller costs.

use std::io::Write;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use enforcer_lab::clock::now;
use enforcer_lab::crowd::Crowd;
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::lab::{Lab, Link};

#[test]
fn the_group_may_ask_and_only_root_may_change() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    // The checkout may be in a home that others cannot enter.
    std::fs::copy(enforcer::binary()?, lab.path("binary"))?;
    let as_user = |groups: &str, command: &str| {
        let mut run = lab.broker.command("setpriv");
        run.args(["--reuid=4001", "--regid=4001", "--groups", groups]).arg(lab.path("binary"));
        run.args(command.split(' ')).arg("--state-dir").arg(lab.path("state"));
        run
    };
    let config = enforcer::config(&lab, "[]")?;
    let enforcer = Enforcer::with_config(&lab, &(config.clone() + "socket_group: 4002"))?;
    assert!(as_user("4002", "status").output()?.status.success());
    assert!(refusal(&mut as_user("4003", "status")).contains("missing privileges"));
    for command in ["reload", "detach", "set --mode observe", "set --clear"] {
        assert!(refusal(&mut as_user("4002", command)).contains("only root may change"));
    }
    enforcer.reload("[]")?;
    assert!(refusal(&mut as_user("4002", "status")).contains("missing privileges"));
    enforcer.stop()
}

#[test]
fn callers_that_stall_block_nothing() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let enforcer = Enforcer::start(&lab, "[{ name: default, each: none }]")?;
    // Enough that their list does not fit in a socket's buffer.
    let crowd = Crowd { connections: 2000, topics: 10, classes: 1, interval: 1.0, churn: None };
    crowd.during(&lab, |_| {
        let stall = |request: &[u8]| {
            let mut caller = UnixStream::connect(lab.path("state/control.sock"))?;
            // It may have been cut off already.
            let _ = caller.write_all(request);
            anyhow::Ok(caller)
        };
        let requests = [&b""[..], b"\"sta", b"\"connections\"\n"].into_iter().cycle().take(300);
        let _stalled = requests.map(stall).collect::<Result<Vec<_>>>()?;
        let start = now();
        enforcer.reload("[{ name: all, match: { topic: 't*' } }]")?;
        assert_eq!(enforcer.connections()?.len(), 2000);
        assert!(now() - start < 7.0, "the daemon waits 15 s for a caller");
        Ok(())
    })?;
    enforcer.stop()
}
