//! The tutorial's commands run, and print what it says that they do.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::prelude::*;
use crate::support::process::{Port, Process};

#[derive(Default)]
struct Step {
    command: String,
    /// Empty if the tutorial shows none.
    output: Vec<String>,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            if let Some(command) = line.strip_prefix("$ ") {
                steps.push(Step { command: command.into(), ..Step::default() });
            } else if let Some(more) = line.strip_prefix("> ") {
                steps.last_mut().unwrap().command += &format!("\n{more}");
            } else {
                steps.last_mut().unwrap().output.push(line.into());
            }
        }
    }
    steps
}

#[tokio::test]
#[ignore = "needs sqlite3 and curl"]
async fn the_tutorial_works_as_written() {
    let folder = tempfile::tempdir().unwrap();
    let ports = [(); 2].map(|()| Port::reserve());
    let [reads, admin] = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
    let page = include_str!("../../docs/tutorial.md");
    let page = page.replace("localhost:7480", &reads).replace("localhost:7481", &admin);
    let programs = Path::new(env!("CARGO_BIN_EXE_seawall")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let shell = |script: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.current_dir(folder.path()).env_clear().env("PATH", &path).args(["-c", script]);
        shell.env("SEAWALL_LISTEN", &reads).env("SEAWALL_ADMIN__LISTEN", &admin);
        shell
    };

    let steps = steps(&page);
    assert!(steps.iter().filter(|step| !step.output.is_empty()).count() >= 8);
    let mut sidecars = Vec::new();
    for Step { command, output } in steps {
        if let Some(command) = command.strip_suffix(" &") {
            let log = folder.path().join("sidecar.log");
            sidecars.push(Process::spawn(
                &mut shell(&format!("exec {command}")),
                &log,
                Signal::KILL,
            ));
            continue;
        }
        let printed = outcome(shell(&command)).await.expect(&command);
        if !output.is_empty() {
            assert_eq!(printed.lines().collect::<Vec<_>>(), output, "{command}");
        }
    }
    assert_eq!(sidecars.len(), 1);
}
