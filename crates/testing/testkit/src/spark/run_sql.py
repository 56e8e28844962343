"""Runs Spark SQL on an Iceberg warehouse with a SQLite catalog (WAREHOUSE CLASSPATH), or on a Hive Metastore (URI).

Statements come one to a line on standard input. Each is repeated while it loses to another writer.
Its rows are then printed on one line, after the number of attempts.
"""

import sys

from pyspark.sql import SparkSession

ATTEMPTS = 20
CONFLICTS = ("ValidationException", "CommitFailedException", "Cannot commit rewrite")


def iceberg(warehouse: str, classpath: str) -> dict[str, str]:
    """The settings that make an Iceberg catalog the default."""
    catalog = "spark.sql.catalog.default"
    return {
        "spark.driver.extraClassPath": classpath,
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": "default",
        catalog: "org.apache.iceberg.spark.SparkCatalog",
        f"{catalog}.type": "jdbc",
        f"{catalog}.uri": f"jdbc:sqlite:{warehouse}/catalog.db",
        f"{catalog}.warehouse": f"file://{warehouse}",
        f"{catalog}.cache-enabled": "false",
    }


def hive(uri: str) -> dict[str, str]:
    """The settings for the tables of a metastore."""
    return {"spark.sql.catalogImplementation": "hive", "spark.hadoop.hive.metastore.uris": uri}


def session(catalog: dict[str, str]) -> SparkSession:
    """Starts Spark within this machine."""
    settings = catalog | {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
    }
    builder = SparkSession.builder.master("local[1]")
    for key, value in settings.items():
        builder = builder.config(key, value)
    return builder.getOrCreate()


def run(spark: SparkSession, statement: str) -> str:
    """Runs one statement to its end."""
    attempt = 1
    while True:
        try:
            return f"{attempt} {[tuple(row) for row in spark.sql(statement).collect()]}"
        except Exception as error:
            if attempt == ATTEMPTS or not any(name in str(error) for name in CONFLICTS):
                raise
            attempt += 1


def main() -> None:
    """Runs every statement."""
    spark = session(hive(sys.argv[1]) if len(sys.argv) == 2 else iceberg(sys.argv[1], sys.argv[2]))
    for statement in sys.stdin:
        print(run(spark, statement), flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
