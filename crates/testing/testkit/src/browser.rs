//! Headless Chromium, driven through its DevTools pipe.
//!
//! The program is `$CHROMIUM`, or else `chromium` on the `PATH`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::{PATIENCE, Scratch, poll, run_with_input};

/// No window, no first-run work, and no calls to any host but the page's.
const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
];

/// A browser with one page. Closed on drop.
pub struct Browser {
    child: Child,
    commands: ChildStdin,
    messages: mpsc::Receiver<Value>,
    events: Vec<Value>,
    session: Option<Value>,
    calls: u64,
    profile: Scratch,
}

impl Browser {
    /// Starts with a new profile and a blank page.
    pub fn start() -> Result<Self> {
        let profile = Scratch::new()?;
        let mut command = Command::new("sh");
        // Chromium reads commands from descriptor 3 and answers on 4.
        command
            .args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .args(FLAGS);
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile.path("profile").display()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(profile.path("log"))?);
        let mut child = command.spawn()?;
        let (commands, answers) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            let texts = BufReader::new(answers).split(0).map_while(Result::ok);
            texts
                .filter_map(|text| serde_json::from_slice(&text).ok())
                .try_for_each(|value| sender.send(value))
        });
        let mut browser =
            Self { child, commands, messages, events: Vec::new(), session: None, calls: 0, profile };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))?;
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)?["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        Ok(browser)
    }

    /// Makes one call of the DevTools protocol.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        // If the browser has gone, the missing answer below says why.
        _ = self.commands.write_all(format!("{message}\0").as_bytes());
        loop {
            let Ok(mut message) = self.messages.recv_timeout(PATIENCE) else {
                bail!("Chromium did not answer {method}; is it installed?\n{}", self.profile.read("log")?);
            };
            match message.get("error") {
                _ if message["id"] != self.calls => self.events.push(message),
                Some(error) => bail!("{method} failed: {error}"),
                None => return Ok(message["result"].take()),
            }
        }
    }

    /// Goes to `url`, without waiting for its scripts.
    pub fn open(&mut self, url: &str) -> Result<()> {
        match self.call("Page.navigate", json!({ "url": url }))?.get("errorText") {
            Some(error) => bail!("cannot open {url}: {error}"),
            None => Ok(()),
        }
    }

    /// Sets the width in CSS pixels, and the preferred colour scheme: `light` or `dark`.
    pub fn emulate(&mut self, width: u32, scheme: &str) -> Result<()> {
        let screen = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen)?;
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.call("Emulation.setEmulatedMedia", features).map(drop)
    }

    /// The value of a JavaScript expression in the page.
    pub fn eval(&mut self, expression: &str) -> Result<Value> {
        let params = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let mut answer = self.call("Runtime.evaluate", params)?;
        match answer.get("exceptionDetails") {
            Some(details) => bail!("{expression} threw {}", details["exception"]["description"]),
            None => Ok(answer["result"]["value"].take()),
        }
    }

    /// The visible text of the first element that `selector` matches, or nothing if none does.
    pub fn text(&mut self, selector: &str) -> Result<String> {
        let text = self.eval(&format!("document.querySelector({})?.innerText", json!(selector)))?;
        Ok(text.as_str().unwrap_or_default().to_owned())
    }

    /// Waits until a JavaScript expression is truthy.
    pub fn wait_until(&mut self, expression: &str) -> Result<()> {
        let outcome = poll(expression, PATIENCE, || {
            std::thread::sleep(Duration::from_millis(50));
            Ok((self.eval(&format!("Boolean({expression})"))? == true).then_some(()))
        });
        outcome.with_context(|| format!("{:?}\n{}", self.complaints(), self.text("body").unwrap_or_default()))
    }

    /// Waits until the element that `selector` matches shows `text`.
    pub fn wait_for_text(&mut self, selector: &str, text: &str) -> Result<()> {
        let (selector, text) = (json!(selector), json!(text));
        self.wait_until(&format!("document.querySelector({selector})?.innerText.includes({text})"))
    }

    /// Types into the element that has the focus, and presses Enter.
    pub fn enter(&mut self, text: &str) -> Result<()> {
        self.call("Input.insertText", json!({ "text": text }))?;
        let key = json!({ "type": "keyDown", "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r" });
        self.call("Input.dispatchKeyEvent", key).map(drop)
    }

    /// Saves the whole page as a PNG file.
    pub fn screenshot(&mut self, path: &Path) -> Result<()> {
        let size = self.call("Page.getLayoutMetrics", json!({}))?["cssContentSize"].take();
        let clip = json!({ "x": 0, "y": 0, "width": size["width"], "height": size["height"], "scale": 1 });
        let shot =
            self.call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }))?;
        let encoded = shot["data"].as_str().context("the screenshot is empty")?;
        Ok(std::fs::write(path, run_with_input(Command::new("base64").arg("-d"), encoded.as_bytes())?)?)
    }

    /// Every uncaught exception and console error so far, breaches of a content policy among them.
    pub fn complaints(&self) -> Vec<String> {
        let complaint = |event: &Value| match (event["method"].as_str()?, &event["params"]) {
            ("Runtime.exceptionThrown", params) => Some(params["exceptionDetails"].to_string()),
            ("Runtime.consoleAPICalled", params) if params["type"] == "error" => {
                Some(params["args"].to_string())
            }
            ("Log.entryAdded", params) if params["entry"]["level"] == "error" => {
                Some(params["entry"].to_string())
            }
            _ => None,
        };
        self.events.iter().filter_map(complaint).collect()
    }

    /// The address of every request so far.
    pub fn requests(&self) -> Vec<&str> {
        let sent = self.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent");
        sent.filter_map(|event| event["params"]["request"]["url"].as_str()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Asked to close, it takes its own child processes along.
        self.session = None;
        _ = self.call("Browser.close", json!({}));
        _ = poll("Chromium to exit", Duration::from_secs(5), || Ok(self.child.try_wait()?));
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
