//! The filter that reads a store made by `hadoop credential create`.

use std::path::PathBuf;

use tailrace_core::plan::Component;
use tailrace_core::settings::{Environment, Settings};
use tailrace_java::{Charset, to_text};

use super::{Filter, Miss, jceks};
use crate::Purpose;
use crate::document::read_bounded;

const PROVIDERS: &str = "credential.provider.path";
const PASSWORD_FILE: &str = "credstore.java-keystore-provider.password-file";

pub const HADOOP: Component<Filter> = Component {
    name: "hadoop",
    classes: &["org.apache.flume.configfilter.HadoopCredentialStoreConfigFilter"],
    summary: "Gives an alias from a Hadoop credential store (JCEKS) on the local disk.",
    configure,
};

fn configure(settings: &mut Settings) -> Filter {
    let help = "Stores such as `jceks://file/etc/flume/a.jceks`, separated by commas. The first with the alias wins.";
    let stores = settings
        .key(PROVIDERS, help)
        .needed()
        .parsed("URIs", |text| text.split(',').map(local_path).collect());
    let stores: Vec<PathBuf> = stores.unwrap_or_default();
    let help = "A file with the store's password, in the `--conf` folder or by absolute path. \
        `HADOOP_CREDSTORE_PASSWORD` wins over it; without either the password is `none`.";
    let password_file: Option<String> = settings.key(PASSWORD_FILE, help).optional();
    let environment = settings.environment.clone();
    let password = password(password_file.as_deref(), &environment);
    if let Err(why) = &password {
        settings.warn(PASSWORD_FILE, why);
    }
    for store in stores.iter().filter(|store| !store.exists()) {
        settings.warn(PROVIDERS, format!("{} does not exist on this host", store.display()));
    }
    Box::new(move |alias, purpose| {
        let absent =
            |why: String| if purpose == Purpose::Check { Miss::Unknown(why) } else { Miss::Failed(why) };
        let password = password.clone().map_err(absent)?;
        for store in stores.iter().filter(|store| store.exists()) {
            let bytes = read_bounded(store).map_err(|why| absent(format!("{} {why}", store.display())))?;
            let found = jceks::secret(&bytes, alias, &password)
                .map_err(|why| Miss::Failed(format!("{} {why}", store.display())))?;
            if let Some(secret) = found {
                return Ok(secret);
            }
        }
        Err(match stores.iter().find(|store| !store.exists()) {
            Some(store) => absent(format!("{} does not exist", store.display())),
            None => Miss::Failed("no store has that alias".into()),
        })
    })
}

fn local_path(uri: &str) -> Result<PathBuf, String> {
    let path =
        ["jceks://file", "localjceks://file"].iter().find_map(|scheme| uri.trim().strip_prefix(scheme));
    let refusal = "only stores on the local disk can be read; copy it there and write jceks://file/PATH";
    path.filter(|path| path.starts_with('/')).map(PathBuf::from).ok_or_else(|| refusal.to_owned())
}

fn password(file: Option<&str>, environment: &Environment) -> Result<String, String> {
    if let Some(password) = environment.variables.get("HADOOP_CREDSTORE_PASSWORD") {
        return Ok(password.clone());
    }
    let Some(file) = file else { return Ok("none".into()) };
    let mut places = environment.class_path.iter().map(|folder| folder.join(file)).chain([file.into()]);
    let path =
        places.find(|path| path.exists()).ok_or_else(|| format!("{file} is not in the --conf folder"))?;
    let bytes = read_bounded(&path).map_err(|why| format!("{} {why}", path.display()))?;
    let text = to_text(&bytes, Charset::UTF_8)
        .map_err(|bad| format!("in {}, {bad}; save the file as UTF-8", path.display()))?;
    Ok(text.trim().to_owned())
}
