//! The running `callward-sidecar`, and what it shows of its work.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Message, Wire, head, wait_for};

#[derive(Clone, Copy)]
pub struct Options {
    pub limits: &'static str,
    /// Absent for standard output.
    pub audit_file: Option<&'static str>,
}

impl Default for Options {
    fn default() -> Self {
        Self { limits: "", audit_file: Some("audit") }
    }
}

pub struct Program {
    pub proxy: String,
    admin: String,
    child: Child,
    options: Options,
    folder: TempDir,
}

impl Program {
    pub fn start(spec: &Value, options: Options) -> Self {
        let mut program = Self::spawn(spec, options);
        program.find_addresses();
        program
    }

    /// Does not wait for it to listen.
    pub fn spawn(spec: &Value, options: Options) -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_policy(&folder, spec);
        let child = launch(&folder, options);
        Self { proxy: String::new(), admin: String::new(), child, options, folder }
    }

    /// After a crash.
    pub fn restart(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.child = launch(&self.folder, self.options);
        self.find_addresses();
    }

    fn find_addresses(&mut self) {
        (self.proxy, self.admin) = wait_for("the sidecar's addresses", || {
            let log = self.log();
            assert!(self.child.try_wait().unwrap().is_none(), "{log}");
            let (line, _) = log.split_once("proxy on ")?.1.split_once('\n')?;
            line.split_once(", admin on ").map(|(proxy, admin)| (proxy.into(), admin.into()))
        });
    }

    pub fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for("the sidecar to exit", || self.child.try_wait().unwrap())
    }

    /// Returns once the update is counted under `result`.
    pub fn reload(&self, spec: &Value, result: &str) {
        let count =
            || self.metric(&format!(r#"callward_policy_updates_total{{result="{result}"}}"#));
        let before = count();
        write_policy(&self.folder, spec);
        wait_for("the reload", || (count() > before).then_some(()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// The whole lines in the audit log at this moment.
    pub fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(self.path("audit")).unwrap();
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(Into::into).collect()
    }

    pub fn records(&self, kind: &str) -> Vec<Value> {
        let records = self.lines().into_iter().map(|line| serde_json::from_str(&line).unwrap());
        records.filter(|record: &Value| record["type"] == kind).collect()
    }

    pub fn decisions(&self) -> Vec<Value> {
        self.records("decision")
    }

    #[track_caller]
    pub fn decision(&self, index: usize) -> Value {
        wait_for("a decision", || self.decisions().into_iter().nth(index))
    }

    #[track_caller]
    pub fn outcome(&self, index: usize) -> Value {
        wait_for("an outcome", || self.records("outcome").into_iter().nth(index))
    }

    pub fn admin(&self, path: &str) -> Message {
        let mut wire = Wire::connect(&self.admin);
        wire.send(head(&self.admin, &format!("GET {path}"), &[]));
        wire.message()
    }

    /// `series` is a name with its labels, in the order of the alphabet.
    pub fn metric(&self, series: &str) -> Option<u64> {
        let metrics = self.admin("/metrics");
        metrics.text().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    /// The agent's end of an open CONNECT tunnel.
    #[track_caller]
    pub fn tunnel(&self, target: &str) -> Wire {
        let mut agent = Wire::connect(&self.proxy);
        agent.send(head(target, &format!("CONNECT {target}"), &[]));
        assert_eq!(agent.head().status(), 200);
        agent
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn write_policy(folder: &TempDir, spec: &Value) {
    let policy = json!({
        "apiVersion": "callward.dev/v1alpha1",
        "kind": "ToolPolicy",
        "metadata": {"name": "agent"},
        "spec": spec,
    });
    fs::write(folder.path().join("policy.json"), policy.to_string()).unwrap();
}

fn launch(folder: &TempDir, options: Options) -> Child {
    let output = File::options().create(true).append(true).open(folder.path().join("audit"));
    Command::new(env!("CARGO_BIN_EXE_callward-sidecar"))
        .current_dir(folder)
        .args(["--policy=policy.json", "--state-dir=state", "--limits", options.limits])
        .args(["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"])
        .args(options.audit_file.map(|file| format!("--audit-file={file}")))
        .stdout(output.unwrap())
        .stderr(File::create(folder.path().join("log")).unwrap())
        .spawn()
        .unwrap()
}
