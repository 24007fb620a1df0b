use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::{Desk, POLICY, assert_has};

#[test]
fn it_exits_as_the_command_does() {
    let desk = Desk::new();
    for (script, code) in
        [("exit 7", 7), ("kill -9 $$", 137), (r#"test -s "$SSL_CERT_FILE" -a -z "$no_proxy""#, 0)]
    {
        let mut command = desk.command("run -p policy.yaml -- /bin/sh -c");
        assert_eq!(command.arg(script).env("no_proxy", "*").status().unwrap().code(), Some(code));
    }
    assert_has(&desk.run("run -p policy.yaml -- /no/such/program", 2), &["cannot run"]);
    desk.edit("bad.yaml", &[("rules:", "rulez:")]);
    assert_has(&desk.run("run -p bad.yaml -- /bin/true", 2), &["did you mean `rules`?"]);
}

#[test]
fn the_console_that_it_suggests_reads_the_same_records() {
    let desk = Desk::new();
    let told = desk.command("run -p policy.yaml --audit-file a.jsonl -- /bin/true").output();
    let told = String::from_utf8(told.unwrap().stderr).unwrap();
    assert_has(&told, &["callward console --state-dir .callward --audit-file a.jsonl"]);
}

#[test]
fn a_request_to_stop_reaches_the_command() {
    let desk = Desk::new();
    let mut command = desk.command("run -p policy.yaml -- /bin/sh -c");
    let mut process = command
        .arg("echo; read -r line")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let _input = process.stdin.take();
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert!(
        Command::new("/bin/sh")
            .args(["-c", &format!("kill {}", process.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(process.wait().unwrap().code(), Some(143));
}

#[test]
fn a_folder_is_reloaded_when_a_file_is_added() {
    let desk = Desk::new();
    desk.write("all/shop.yaml", POLICY);
    let agent = desk.agent("-p all -e staging");
    assert_eq!(agent.refund(200), 200);
    desk.edit("all/more.yaml", &[("name: shop", "name: more"), ("> 500", "> 100")]);
    let is_denied = |_| {
        std::thread::sleep(Duration::from_millis(50));
        agent.refund(200) == 403
    };
    assert!((0..1200).any(is_denied));
}
