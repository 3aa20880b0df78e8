//! Detects a connection pooler that shares one server session between its clients, as PgBouncer does in transaction
//! mode and in statement mode. The gate's settings, prepared statements and locks would then reach other clients.

use tokio_postgres::{Client, Error, SimpleQueryMessage};

pub(super) const SHARED_SESSIONS: &str = "a connection pooler shares its sessions between clients, and the gate needs \
    sessions of its own; set PgBouncer's pool_mode to session for this database or user, or connect to PostgreSQL directly";

/// One round detects a pooler that has no other traffic. The further rounds rule out a coincidence on a busy one.
const ROUNDS: usize = 5;

/// Returns whether two connections each keep a server session of their own. This leaves no state in any session.
///
/// A pooler that hands out its most recently used session gives both connections the same one. A pooler that hands out
/// its sessions in turn gives one connection a different session for its next query.
pub(super) async fn have_own_sessions(first: &Client, second: &Client) -> Result<bool, Error> {
    let (first_session, second_session) = (session_of(first).await?, session_of(second).await?);
    if first_session == second_session {
        return Ok(false);
    }
    for _ in 0..ROUNDS {
        for (client, session) in [(first, &first_session), (first, &first_session), (second, &second_session)] {
            if session_of(client).await? != *session {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Identifies the session that answers a query. The server's start time tells apart equal process ids on two servers.
async fn session_of(client: &Client) -> Result<Option<String>, Error> {
    let answer = client.simple_query("SELECT pg_backend_pid() || ' ' || pg_postmaster_start_time()").await?;
    Ok(answer.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(str::to_owned),
        _ => None,
    }))
}
