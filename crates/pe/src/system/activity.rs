//! The views of what the cluster is doing.

use std::collections::HashSet;

use amphora_core::SqlType;
use amphora_txn::{LockInfo, LockTarget, Member};

use super::Kind::{Name, Of};
use super::{BIGINT, Facts, INTEGER, Kind, Row, TEXT, View, row};
use crate::query_log::Logged;

const MOMENT: Kind = Of(SqlType::TimestampTz(6));

const AMPS: &[(&str, Kind)] =
    &[("vproc", INTEGER), ("address", TEXT), ("state", TEXT), ("epoch", BIGINT), ("reason", TEXT)];
const SESSIONS: &[(&str, Kind)] = &[
    ("sessionno", INTEGER),
    ("username", Name),
    ("address", TEXT),
    ("application", TEXT),
    ("protocol", TEXT),
    ("logontime", MOMENT),
    ("state", TEXT),
    ("querytext", TEXT),
];
const LOCKS: &[(&str, Kind)] = &[
    ("sessionno", INTEGER),
    ("databasename", Name),
    ("tablename", Name),
    ("rowhash", TEXT),
    ("mode", TEXT),
    ("granted", Of(SqlType::Boolean)),
    ("blockedby", INTEGER),
];
const STATEMENTS: &[(&str, Kind)] = &[
    ("queryid", BIGINT),
    ("sessionno", INTEGER),
    ("username", Name),
    ("starttime", MOMENT),
    ("elapsedseconds", Of(SqlType::Float)),
    ("numresultrows", BIGINT),
    ("sqlstate", TEXT),
    ("errortext", TEXT),
    ("querytext", TEXT),
];

pub(super) static VIEWS: &[View] = &[
    View::new("ampsv", AMPS, amps),
    View::new("sessionsv", SESSIONS, sessions),
    View::new("locksv", LOCKS, locks),
    View::new("qrylogv", STATEMENTS, statements),
];

fn amps(facts: &Facts) -> Vec<Row> {
    let describe = |Member { amp, address, state, epoch, reason }| {
        row![amp.0, &*address, state.to_string(), epoch.map(|epoch| epoch.0), reason.as_deref()]
    };
    facts.engine.coordinator.members().into_iter().map(describe).collect()
}

fn sessions(facts: &Facts) -> Vec<Row> {
    let locks = facts.engine.coordinator.locks();
    let blocked: HashSet<_> = locks.iter().filter(|lock| !lock.granted).map(|lock| lock.session).collect();
    let mut rows = Vec::new();
    for session in facts.engine.sessions.list() {
        let (client, activity) = (&session.client, session.activity.lock());
        let state = match activity.running {
            0 if activity.in_transaction => "idle in transaction",
            0 => "idle",
            _ if activity.is_queued => "queued",
            _ if blocked.contains(&session.id) => "blocked",
            _ => "active",
        };
        let (application, logon) = (&*activity.application, session.logon.timestamp_micros());
        rows.push(row![
            session.id,
            &*client.user,
            &*client.address,
            application,
            &*client.protocol,
            logon,
            state,
            &*activity.text
        ]);
    }
    rows
}

fn locks(facts: &Facts) -> Vec<Row> {
    let describe = |lock: &LockInfo| {
        // A table that another transaction is still creating has no name yet.
        let names =
            |id| facts.catalog.table_by_id(id).map(|table| (&*table.database.declared, &*table.name.declared)).unzip();
        let ((database, table), hash) = match &lock.target {
            LockTarget::Database(database) => ((Some(&**database), None), None),
            LockTarget::Name { database, name } => ((Some(&**database), Some(&**name)), None),
            LockTarget::Table(id) => (names(*id), None),
            LockTarget::RowHash(id, hash) | LockTarget::IndexKey(id, _, hash) => {
                (names(*id), Some(format!("{:08X}", hash.0)))
            }
        };
        let blocker = lock.blocked_by.first().copied();
        row![lock.session, database, table, hash.as_deref(), lock.mode.to_string(), lock.granted, blocker]
    };
    facts.engine.coordinator.locks().iter().map(describe).collect()
}

fn statements(facts: &Facts) -> Vec<Row> {
    let describe = |Logged { id, session, user, start, elapsed, rows, failure, text }| {
        let (sqlstate, message) = failure.as_ref().map(|(sqlstate, message)| (*sqlstate, &**message)).unzip();
        row![id, session, user, start.timestamp_micros(), elapsed.as_secs_f64(), rows, sqlstate, message, &*text]
    };
    facts.engine.log.list().into_iter().map(describe).collect()
}
