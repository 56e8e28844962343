//! The filter that runs a command.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tailrace_core::plan::Component;
use tailrace_core::settings::Settings;
use tailrace_java::{Charset, to_text};

use super::{Filter, Miss};
use crate::Purpose;

const OUTPUT_BYTES_MAX: u64 = 1 << 20;

pub const EXTERNAL: Component<Filter> = Component {
    name: "external",
    classes: &["org.apache.flume.configfilter.ExternalProcessConfigFilter"],
    summary: "Runs a command with the key as its last argument, and gives the first line of its output.",
    configure,
};

fn configure(settings: &mut Settings) -> Filter {
    let command: Vec<String> =
        settings.key("command", "The program and its arguments, split at spaces.").code().required();
    let charset = settings.key("charset", "The encoding of the output.").or(Charset::UTF_8);
    let timeout = settings.key("timeout", "How long the command may take.").seconds(60);
    Box::new(move |key, purpose| {
        if purpose == Purpose::Check {
            return Err(Miss::Unknown("it comes from a command, and check runs none".into()));
        }
        let output = run(&command, key, timeout).map_err(Miss::Failed)?;
        let text = to_text(&output, charset)
            .map_err(|_| Miss::Failed("the command's output is not in the filter's charset".into()))?;
        match text.lines().next() {
            Some(line) => Ok(line.to_owned()),
            None => Err(Miss::Failed("the command printed nothing".into())),
        }
    })
}

fn run(command: &[String], key: &str, timeout: Duration) -> Result<Vec<u8>, String> {
    let (program, arguments) = command.split_first().ok_or("there is no command")?;
    // Its standard error is dropped, since a script that fails may print the secret there.
    let mut child = Command::new(program)
        .args(arguments)
        .arg(key)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|cause| format!("cannot run {program}: {cause}"))?;
    let stdout = child.stdout.take().ok_or("the command has no output")?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut output = Vec::new();
        sender.send(stdout.take(OUTPUT_BYTES_MAX).read_to_end(&mut output).map(|_| output))
    });
    let deadline = Instant::now() + timeout;
    let output = receiver.recv_timeout(timeout);
    loop {
        match (child.try_wait(), &output) {
            (Ok(Some(status)), _) if !status.success() => {
                return Err(format!("{program} failed ({status}); run it by hand to see why"));
            }
            (Ok(Some(_)), Ok(Ok(output))) => return Ok(output.clone()),
            _ if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
            _ => {
                // Killing fails only if it has just ended by itself.
                let _ = child.kill().and_then(|()| child.wait());
                return Err(format!("{program} did not finish within {timeout:?}, the filter's timeout"));
            }
        }
    }
}
