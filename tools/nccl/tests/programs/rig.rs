//! Builds the C programs, and runs them with the library preloaded and the PTX executor as their driver.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ringsmith_hosts::Hosts;
use tempfile::TempDir;

pub(crate) const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// As little as CUDA promises. Kernels may wait for a thread that a loaded machine keeps waiting.
const EXECUTOR: [(&str, &str); 5] = [
    ("PTX_EXEC_DEVICES", "4"),
    ("PTX_EXEC_STRICT_IPC", "1"),
    ("PTX_EXEC_LOADS_WAIT", "1"),
    ("PTX_EXEC_HANG_MS", "30000"),
    ("FI_PROVIDER", "tcp"),
];

pub(crate) fn built(file: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(file)
}

pub(crate) fn compiler() -> Command {
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or_else(|| "cc".into()));
    compiler.current_dir(SOURCES).args(["-Wall", "-Wextra", "-Werror"]);
    compiler
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    finish(vec![spawn(command)], true)
}

fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Returns all that they have written.
#[track_caller]
fn finish(children: Vec<Child>, should_succeed: bool) -> String {
    let outputs =
        Vec::from_iter(children.into_iter().map(|child| child.wait_with_output().unwrap()));
    let texts = outputs.iter().flat_map(|output| [&output.stdout, &output.stderr]);
    let said = String::from_iter(texts.map(|text| String::from_utf8_lossy(text)));
    assert_eq!(outputs.iter().all(|output| output.status.success()), should_succeed, "{said}");
    said
}

/// A folder with `cases`, and the stand-in under NCCL's own name.
pub(crate) struct Programs(TempDir);

impl Programs {
    pub(crate) fn build() -> Self {
        let this = Self(TempDir::new().unwrap());
        symlink(built("libringsmith_ptx_exec.so"), this.file("libcuda.so")).unwrap();
        symlink(built("libnccl.so"), this.file("libnccl.so")).unwrap();
        let files = std::fs::read_dir(Path::new(SOURCES).join("cases"))
            .unwrap()
            .map(|it| it.unwrap().path());
        let mut link = compiler();
        link.args(files.filter(|file| file.extension() == Some("c".as_ref())));
        link.arg(built("libnccl.so")).args(["-pthread", "-ldl", "-lm", "-o"]);
        succeed(link.arg(this.file("cases")));
        let stand_in =
            "stand_in.c cases/support.c -shared -fPIC -Wl,-soname,libnccl.so.2,-z,now,-z,relro -o";
        succeed(compiler().args(stand_in.split(' ')).arg(this.stand_in()));
        this
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// It is on the programs' path, so it is what they would load if ours were not preloaded.
    pub(crate) fn stand_in(&self) -> PathBuf {
        self.file("libnccl.so.2")
    }

    /// `job` is a case's name, its processes, and the ranks of each.
    pub(crate) fn run<'a>(&'a self, job: &'a str) -> Run<'a> {
        let folder = TempDir::new().unwrap();
        let mut run =
            Run { programs: self, job, folder, variables: Vec::new(), should_succeed: true };
        for (name, value) in EXECUTOR {
            run = run.with(name, value);
        }
        let (folder, findings) = (run.folder.path().to_owned(), run.file("findings"));
        run.with("LD_LIBRARY_PATH", self.0.path())
            .with("LD_PRELOAD", built("libnccl.so"))
            .with("TEST_FOLDER", folder)
            .with("PTX_EXEC_REPORT", findings)
            .with("RINGSMITH_SELF_CHECK", "0")
    }
}

pub(crate) struct Run<'a> {
    programs: &'a Programs,
    job: &'a str,
    folder: TempDir,
    variables: Vec<String>,
    should_succeed: bool,
}

impl Run<'_> {
    pub(crate) fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push(format!("{name}={}", value.as_ref().display()));
        self
    }

    pub(crate) fn failing(self) -> Self {
        Self { should_succeed: false, ..self }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn start(&self, mut env: Command, program: &Path, process: Option<usize>) -> Child {
        env.args(["-u", "CUDA_VISIBLE_DEVICES"]).args(&self.variables).arg(program);
        spawn(
            env.current_dir(&self.folder)
                .args(self.job.split(' '))
                .args(process.map(|it| it.to_string())),
        )
    }

    #[track_caller]
    fn finish(&self, children: Vec<Child>) -> String {
        let said = finish(children, self.should_succeed);
        assert_eq!(std::fs::read_to_string(self.file("findings")).unwrap_or_default(), "");
        said
    }

    #[track_caller]
    pub(crate) fn on_one_host(&self) -> String {
        self.of_program(&self.programs.file("cases"))
    }

    #[track_caller]
    pub(crate) fn of_program(&self, program: &Path) -> String {
        self.finish(vec![self.start(Command::new("env"), program, None)])
    }

    /// The first half of the processes is on host 0.
    #[track_caller]
    pub(crate) fn on(&self, hosts: &Hosts) -> String {
        let processes: usize = self.job.split(' ').nth(1).unwrap().parse().unwrap();
        let start = |process| {
            let env = hosts.command(2 * process / processes, "env");
            self.start(env, &self.programs.file("cases"), Some(process))
        };
        self.finish((0..processes).map(start).collect())
    }
}
