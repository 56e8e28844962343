//! Apache Spark, as another engine that works on an Iceberg table or a table in a Hive Metastore.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result};

use crate::JarSet;
use crate::python::Python;

const PYSPARK: Python = Python::new("pyspark", &["pyspark==4.1.4"]);
const JARS: JarSet = JarSet::new(
    "iceberg-spark",
    &["org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0", "org.xerial:sqlite-jdbc:3.54.1.0"],
);

/// What one statement did.
#[derive(Clone, Debug)]
pub struct Answer {
    /// How often it ran. It runs again when it loses a conflict with another writer.
    pub attempts: u32,
    /// Its rows as Python prints a list of tuples, such as `[(1, 'a')]`.
    pub rows: String,
}

/// Downloads Spark, about 450 MB, unless that has been done.
pub fn install() -> Result<()> {
    PYSPARK.folder().and(JARS.folder()).map(drop)
}

/// Starts Spark and runs `statements`, each of one line, on the catalog `WAREHOUSE/catalog.db`.
pub fn sql(warehouse: &Path, statements: &[String]) -> Result<Vec<Answer>> {
    run_sql(&[warehouse.as_ref(), JARS.folder()?.join("*").as_ref()], statements)
}

/// The same on the Hive Metastore at `uri`, in the time zone UTC. Spark cannot use a metastore of version 4.
pub fn sql_on_hive(uri: &str, statements: &[String]) -> Result<Vec<Answer>> {
    run_sql(&[uri.as_ref()], statements)
}

fn run_sql(catalog: &[&OsStr], statements: &[String]) -> Result<Vec<Answer>> {
    let scratch = crate::Scratch::new()?;
    let mut spark = PYSPARK.program("crates/testing/testkit/src/spark/run_sql.py")?;
    spark.args(catalog).current_dir(scratch.root()).env("TZ", "UTC");
    spark.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_DIRS", scratch.root());
    spark.env("PYSPARK_PYTHON", PYSPARK.command()?.get_program()).env_remove("SPARK_HOME");
    let output = String::from_utf8(crate::run_with_input(&mut spark, statements.join("\n").as_bytes())?)?;
    let answer = |line: &str| {
        let (attempts, rows) = line.split_once(' ')?;
        Some(Answer { attempts: attempts.parse().ok()?, rows: rows.to_owned() })
    };
    output.lines().map(|line| answer(line).with_context(|| format!("Spark printed {line:?}"))).collect()
}
