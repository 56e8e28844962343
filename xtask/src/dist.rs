//! `cargo xtask dist`: a tarball and a Debian package in `target/dist`, each tried before it counts as built.

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tailrace_testkit::{Scratch, files_under, run, target_dir, workspace_root};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where each shell looks for completions, below the prefix.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/tailrace"),
    ("zsh", "share/zsh/vendor-completions/_tailrace"),
    ("fish", "share/fish/vendor_completions.d/tailrace.fish"),
];

/// The command line of `dist`.
#[derive(clap::Args)]
pub struct Options {
    /// The program to pack [default: a fresh release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn main(options: Options) -> Result<()> {
    let binary = options.binary.map_or_else(|| crate::cargo::release_build("tailrace"), Ok)?;
    let out = Scratch::kept(&target_dir().join("dist"))?;
    let (stage, name) = (Scratch::new()?, format!("tailrace-{VERSION}"));
    fill_prefix(&binary, &stage.mkdir(&name)?)?;

    let tarball = out.path(format!("{name}-{ARCH}-linux.tar.gz"));
    let mut tar = Command::new("tar");
    run(tar
        .args(["--owner=0", "--group=0", "--sort=name", "-czf"])
        .arg(&tarball)
        .arg(&name)
        .current_dir(stage.root()))?;
    try_demo(Command::new("tar").arg("-xf").arg(&tarball), &format!("{name}/bin/tailrace"))?;
    println!("{}", tarball.display());

    let root = stage.mkdir("deb")?;
    fs::rename(stage.path(&name), root.join("usr"))?;
    let package = debian_package(&root, out.root())?;
    try_demo(Command::new("dpkg-deb").arg("-x").arg(&package).arg("."), "usr/bin/tailrace")?;
    println!("{}", package.display());
    Ok(())
}

/// Lays the program and its manuals out as they belong under `/usr` or `/usr/local`.
fn fill_prefix(binary: &Path, prefix: &Path) -> Result<()> {
    let program = prefix.join("bin/tailrace");
    install(&program, fs::read(binary).with_context(|| format!("cannot read {}", binary.display()))?)?;
    fs::set_permissions(&program, Permissions::from_mode(0o755))?;
    run(Command::new("strip").arg(&program))?;

    let pages = prefix.join("share/man/man1");
    run(Command::new(&program).arg("man-pages").arg(&pages))?;
    run(Command::new("gzip").arg("-9n").args(files_under(&pages)))?;
    for (shell, path) in COMPLETIONS {
        install(&prefix.join(path), run(Command::new(&program).args(["completions", shell]))?)?;
    }

    let docs = prefix.join("share/doc/tailrace");
    fs::create_dir_all(&docs)?;
    let shipped = ["README.md", "ARCHITECTURE.md", "LICENSE", "docs", "examples", "packaging"];
    run(Command::new("cp").arg("-r").args(shipped).arg(&docs).current_dir(workspace_root()))?;
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(prefix)).map(drop)
}

/// Packs `root`, whose `usr` is filled, and returns the package's path.
fn debian_package(root: &Path, out: &Path) -> Result<PathBuf> {
    let source = |name: &str| fs::read_to_string(workspace_root().join("packaging").join(name));
    for (from, to) in [
        ("systemd/tailrace.service", "lib/systemd/system/tailrace.service"),
        ("systemd/environment", "etc/default/tailrace"),
        ("systemd/flume.conf", "etc/tailrace/flume.conf"),
        ("../LICENSE", "usr/share/doc/tailrace/copyright"),
        ("debian/conffiles", "DEBIAN/conffiles"),
        ("debian/postinst", "DEBIAN/postinst"),
        ("debian/prerm", "DEBIAN/prerm"),
    ] {
        install(&root.join(to), source(from)?)?;
    }
    let architecture = last_word(Command::new("dpkg").arg("--print-architecture"))?;
    let bytes: u64 = files_under(root).iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    let control = source("debian/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@GLIBC@", &last_word(Command::new("getconf").arg("GNU_LIBC_VERSION"))?)
        .replace("@KIB@", &bytes.div_ceil(1024).to_string());
    install(&root.join("DEBIAN/control"), control)?;
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root))?;
    run(Command::new("chmod").args(["755", "postinst", "prerm"]).current_dir(root.join("DEBIAN")))?;

    let package = out.join(format!("tailrace_{VERSION}_{architecture}.deb"));
    run(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).arg(root).arg(&package))?;
    Ok(package)
}

/// Unpacks into an empty folder, and runs the demo there with the `program` that came out.
fn try_demo(unpack: &mut Command, program: &str) -> Result<()> {
    let folder = Scratch::new()?;
    run(unpack.current_dir(folder.root()))?;
    run(Command::new(folder.path(program)).args(["demo", "--seconds", "2"]).current_dir(folder.root()))?;
    let is_data = |file: &PathBuf| file.extension().is_some_and(|end| end == "parquet");
    ensure!(folder.files("tailrace-demo").iter().any(is_data), "the demo of {program} wrote no data file");
    Ok(())
}

fn install(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
    Ok(fs::write(path, bytes)?)
}

fn last_word(command: &mut Command) -> Result<String> {
    let output = String::from_utf8(run(command)?)?;
    Ok(output.split_whitespace().last().with_context(|| format!("{command:?} printed nothing"))?.to_owned())
}
