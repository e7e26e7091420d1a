//! AMPs that are frozen, slow or stuck, and a log that fails. Times are those of the simulated clock.

use std::time::Duration;

use amphora_core::commit::Request;
use amphora_core::{AmpId, Code};
use amphora_disk::Fault;
use tokio::time::{Instant, sleep};

use super::cluster::Node;
use super::faults::freeze;
use super::network::Message;
use super::scenario::ALL_AMPS;
use super::workload::Client;
use crate::MemberState;

const AMP: AmpId = AmpId(1);
const PROMISED: Duration = Duration::from_secs(5);
const AGES: Duration = Duration::from_secs(100);

fn state(client: &Client) -> MemberState {
    client.pe.coordinator.members()[AMP.index()].state
}

#[test]
fn a_frozen_amp_is_noticed_in_time_at_every_step_of_a_commit() {
    for delay_ms in (0..36).step_by(3) {
        Client::scenario(async |client| {
            let start = Instant::now();
            let bystander = async {
                sleep(Duration::from_millis(delay_ms)).await;
                freeze(&client.cluster, AMP, PROMISED + Duration::from_secs(1));
                client.append_on(&[AmpId(2)]).await.unwrap();
            };
            let (result, ()) = futures::join!(client.append_on(&[AmpId(0), AMP]), bystander);
            assert!(start.elapsed() < PROMISED);
            assert!(result.err().is_none_or(|error| error.message.starts_with("AMP 1 at 1 is unavailable")));
            sleep(PROMISED - start.elapsed()).await;
            assert_eq!(state(&client), MemberState::Offline);
            client.assert_sound().await;
        });
    }
}

#[test]
fn a_commit_that_one_amp_is_slow_to_apply_holds_up_the_others_only_briefly() {
    Client::scenario(async |client| {
        client.cluster.weather.lock().slowness = Some(|amp, message| {
            (amp == AMP && matches!(message, Message::Control(Request::Commit { .. }))).then_some(AGES)
        });
        let start = Instant::now();
        let later = async {
            sleep(Duration::from_millis(500)).await;
            client.append_on(&[AmpId(2)]).await
        };
        assert_eq!(futures::join!(client.append_on(&[AMP]), later), (Ok(()), Ok(())));
        assert!(start.elapsed() < PROMISED);
        client.cluster.weather.lock().slowness = None;
        client.assert_sound().await;
    });
}

#[test]
fn a_busy_amp_keeps_its_epoch() {
    Client::scenario(async |client| {
        let members = client.pe.coordinator.members();
        client.cluster.weather.lock().slowness = Some(|_, message| match message {
            Message::Control(Request::Heartbeat { .. } | Request::Commit { .. }) => Some(Duration::from_millis(3500)),
            _ => Some(Duration::from_secs(30)),
        });
        client.append_on(&ALL_AMPS).await.unwrap();
        assert_eq!(client.pe.coordinator.members(), members);
    });
}

#[test]
fn a_prepare_that_hangs_is_rolled_back_and_frees_its_locks() {
    Client::scenario(async |client| {
        client.cluster.weather.lock().slowness = Some(|amp, message| {
            (amp == AMP && matches!(message, Message::Control(Request::Prepare { .. }))).then_some(AGES)
        });
        assert_eq!(client.append_on(&ALL_AMPS).await.unwrap_err().code, Code::AmpUnavailable);
        assert_eq!(client.pe.coordinator.locks(), []);
        client.cluster.weather.lock().slowness = None;
        client.assert_sound().await;
    });
}

/// Its handshake found no decision and aborted the transaction, so the PE must not commit it on the other.
#[test]
fn a_vote_is_void_if_its_amp_restarts_while_another_is_awaited() {
    Client::scenario(async |client| {
        client.cluster.weather.lock().slowness = Some(|amp, message| {
            (amp == AMP && matches!(message, Message::Control(Request::Prepare { .. }))).then_some(PROMISED)
        });
        let restart = async {
            sleep(Duration::from_secs(2)).await;
            client.cluster.kill(Node::Amp(AmpId(0)));
            client.cluster.start_amp(AmpId(0)).unwrap();
        };
        let (result, ()) = futures::join!(client.append_on(&[AmpId(0), AMP]), restart);
        assert_eq!(result.unwrap_err().code, Code::AmpUnavailable);
        client.assert_sound().await;
    });
}

#[test]
fn a_pe_starts_without_waiting_long_for_a_frozen_amp() {
    Client::scenario(async |mut client| {
        client.cluster.kill(Node::Pe);
        freeze(&client.cluster, AMP, AGES);
        let start = Instant::now();
        client.pe = client.cluster.start_pe().await.unwrap();
        client.append_on(&[AmpId(0), AmpId(2)]).await.unwrap();
        assert!(start.elapsed() < PROMISED);
    });
}

#[test]
fn a_decision_that_fails_to_sync_has_an_unknown_outcome_and_stops_the_pe() {
    for fault in [Fault::SyncFails, Fault::Full] {
        Client::scenario(async |mut client| {
            // By now the log has nothing else to write.
            sleep(Duration::from_secs(2)).await;
            let disk = client.cluster.disk(Node::Pe);
            disk.set_fault(Some(fault));
            assert_eq!(client.append_on(&ALL_AMPS).await.unwrap_err().code, Code::OutcomeUnknown);
            assert!(matches!(client.pe.coordinator.stopped().await.code, Code::Io | Code::DiskFull));
            disk.set_fault(None);
            client.cluster.cut_power(Node::Pe);
            client.pe = client.cluster.start_pe().await.unwrap();
            client.assert_sound().await;
        });
    }
}
