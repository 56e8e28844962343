//! Iceberg's REST catalog.

use tailrace_iceberg::catalog::CommitError;
use tailrace_testkit::catalogs::Rest;
use tailrace_testkit::iceberg::{Reader, Table};
use tailrace_testkit::{Result, wait_for};

use super::{LINES, TABLE, agent, deliver, keys, load, open, race, set};

#[test]
fn each_row_arrives_once_through_lost_replies_and_lapsing_tokens() -> Result<()> {
    let server = Rest::start()?;
    let catalog = open(&server.sink_keys())?;
    server.drop_replies(2)?;
    deliver(&agent(&server.sink_keys())?, &*catalog)?;
    assert!(server.dropped()? > 0);

    server.drop_replies(1)?;
    for key in ["gateway", "hang-up"] {
        assert!(matches!(set(&*catalog, &load(&*catalog)?, key), Err(CommitError::Unknown(_))));
        assert!(load(&*catalog)?.metadata.properties().contains_key(key));
    }
    server.drop_replies(0)?;
    race(&server.sink_keys())?;
    let table = Table::rest(&server.uri(), Rest::CREDENTIAL, TABLE);
    Reader::BOTH.into_iter().try_for_each(|reader| table.audit(reader, LINES)?.exactly_once())?;

    let (base, refused) = (load(&*catalog)?, server.refused());
    server.set_token_lifetime(10)?;
    set(&*catalog, &base, "revoked")?;
    assert!(server.refused() > refused, "the revoked token was refused, and replaced");
    let (issued, refused) = (server.issued(), server.refused());
    wait_for("the token to be renewed", || load(&*catalog).is_ok() && server.issued() > issued)?;
    assert_eq!(server.refused(), refused, "the token was renewed before it lapsed");

    let wrong =
        open(&keys(&[("uri", &server.uri()), ("credential", "tailrace:hunter2")])).err().unwrap().to_string();
    assert!(wrong.contains("check credential") && !wrong.contains("hunter2"), "{wrong}");
    Ok(())
}
