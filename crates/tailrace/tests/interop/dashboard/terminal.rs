//! `tailrace top` in a real terminal.

use std::process::Command;

use tailrace_testkit::{Agent, BASELINE, Result, run, wait_for, workload};

/// A tmux server of its own, with a shell in the agent's folder on a screen of 80 by 10.
struct Terminal<'a>(&'a Agent);

impl<'a> Terminal<'a> {
    fn open(agent: &'a Agent) -> Result<Self> {
        let terminal = Self(agent);
        terminal.tmux(&[
            "-u",
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "10",
            "bash --norc",
        ])?;
        Ok(terminal)
    }

    fn tmux(&self, args: &[&str]) -> Result<String> {
        let mut command = Command::new("tmux");
        self.0
            .prepare(command.env("TAILRACE", env!("CARGO_BIN_EXE_tailrace")).args(["-S", "tmux"]).args(args));
        Ok(String::from_utf8(run(&mut command)?)?)
    }

    fn press(&self, keys: &[&str]) -> Result<()> {
        self.tmux(&[&["send-keys"], keys].concat()).map(drop)
    }

    fn wait_for(&self, text: &str) -> Result<()> {
        let screen = || self.tmux(&["capture-pane", "-p"]).unwrap_or_default();
        wait_for(&format!("{text:?} on the screen"), || screen().contains(text))
            .map_err(|error| error.context(screen()))
    }

    /// Waits for the ordinary screen, with a cursor and wrapping.
    fn wait_for_shell(&self) -> Result<()> {
        let modes = || self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]);
        wait_for("the terminal to be restored", || modes().is_ok_and(|modes| modes.trim() == "0 1 1"))
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        _ = self.tmux(&["kill-server"]);
    }
}

#[test]
fn top_scrolls_outlives_the_agent_and_gives_the_terminal_back() -> Result<()> {
    const TOP: &str = r#"stty -g > before; "$TAILRACE" top -f flume.conf --interval 100ms; echo "status $?""#;
    let agent = Agent::new(BASELINE)?;
    agent.write("in/a.log", workload::lines(0..1234))?;
    let mut process = agent.start()?;
    process.wait_for_log("\" started")?;
    let terminal = Terminal::open(&agent)?;
    for key in ["q", "C-c"] {
        terminal
            .press(&[&format!("{TOP}; stty -g | cmp - before && echo same modes $((6 * 7))"), "Enter"])?;
        terminal.wait_for("1,234")?;
        terminal.press(&[key])?;
        terminal.wait_for("status 0\nsame modes 42")?;
        terminal.wait_for_shell()?;
        terminal.press(&["clear", "Enter"])?;
    }

    terminal.press(&[r#""$TAILRACE" top -f flume.conf --interval 100ms"#, "Enter"])?;
    terminal.wait_for("q quits")?;
    terminal.press(&["Down"; 4])?;
    terminal.wait_for("hdfs")?;
    terminal.press(&["C-z"])?;
    terminal.wait_for("Stopped")?;
    terminal.wait_for_shell()?;
    terminal.press(&["fg", "Enter"])?;
    process.kill()?;
    terminal.wait_for("does not answer")?;
    let _process = agent.start()?;
    terminal.wait_for("All is well")
}
