//! Who owns which actors. Actors hash to partitions; one cell says who owns each, and JetStream settles every change
//! to it. This is the arithmetic, with no I/O.

use std::time::Duration;

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::storage::{ActorId, NOTHING, Sequence};
use crate::volume::Volume;

pub const PARTITIONS: usize = 256;
/// JetStream drops a lease that is this old, and then its holder's partitions are given to others.
pub const LEASE: Duration = Duration::from_secs(3);
/// A server stops using its lease a little sooner, counting from before it asked for it.
pub const LEASE_IN_USE: Duration = Duration::from_millis(2750);
/// After an outage all leases have expired. The first server to be back gives the others this long to follow.
const GRACE: Duration = Duration::from_millis(1500);

/// Random, and new at each start.
pub type ServerId = u64;
pub type Partition = u8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub owner: Option<ServerId>,
    /// Counts the changes of owner, so that one who was away can tell that it has had another since.
    pub turn: u64,
}

#[derive(Clone, Debug)]
pub struct Owners {
    pub sequence: Sequence,
    pub claims: Vec<Claim>,
}

/// What one server knows.
pub struct View {
    pub me: ServerId,
    /// From when to when it has held its lease without a break.
    pub held: Option<(Instant, Instant)>,
    /// Those with a lease. This is never older than `owners`, or a newcomer would be taken for dead.
    pub live: Vec<ServerId>,
    /// Those of them that are not draining.
    pub staying: Vec<ServerId>,
    /// The volumes of those that are staying, in order.
    pub volumes: Vec<(Volume, ServerId)>,
    pub owners: Owners,
    /// Its own partitions that it takes no more calls for.
    pub releasing: [bool; PARTITIONS],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Here,
    To(ServerId),
    /// It is between owners.
    Wait,
    CutOff,
}

/// Every release has to give the same answer, since servers are upgraded one at a time.
pub fn partition(actor: &ActorId) -> Partition {
    let mut hash = Context::new(&SHA256);
    hash.update(&actor.plugin.0.to_be_bytes());
    hash.update(actor.key.as_bytes());
    hash.finish().as_ref()[0]
}

/// Rendezvous hashing: when a server comes or goes, only its own share moves.
fn fittest(partition: usize, servers: &[ServerId]) -> Option<ServerId> {
    servers.iter().copied().max_by_key(|server| {
        let mixed = u128::from(server ^ (partition as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)) * 0xbf58_476d_1ce4_e5b9;
        (((mixed >> 64) ^ mixed) as u64).wrapping_mul(0x94d0_49bb_1331_11eb)
    })
}

impl Default for Owners {
    fn default() -> Self {
        Self { sequence: NOTHING, claims: vec![Claim::default(); PARTITIONS] }
    }
}

impl View {
    pub fn new(me: ServerId, owners: Owners) -> Self {
        let (live, staying, volumes) = Default::default();
        Self { me, held: None, live, staying, volumes, owners, releasing: [false; PARTITIONS] }
    }

    pub fn has_lease(&self) -> bool {
        self.held.is_some_and(|(_, until)| Instant::now() < until)
    }

    /// Notes a renewal that was asked for at `began`.
    pub fn renew(&mut self, began: Instant) {
        let since = self.held.filter(|_| self.has_lease()).map_or_else(Instant::now, |(since, _)| since);
        self.held = Some((since, began + LEASE_IN_USE));
    }

    pub fn owned(&self) -> usize {
        self.owners.claims.iter().filter(|claim| claim.owner == Some(self.me)).count()
    }

    /// A call that needs a volume goes to the partition's owner if that has it or none does, and else to one that has.
    pub fn route(&self, partition: Partition, volume: Option<Volume>) -> Route {
        let holders = self.volumes.iter().filter(|(held, _)| Some(*held) == volume);
        let holders = Vec::from_iter(holders.map(|(_, server)| *server));
        let owner = self.owners.claims[usize::from(partition)].owner;
        let stand_in = fittest(partition.into(), &holders).filter(|_| owner.is_none_or(|it| !holders.contains(&it)));
        match owner {
            _ if !self.has_lease() => Route::CutOff,
            _ if let Some(holder) = stand_in => {
                if holder == self.me {
                    Route::Here
                } else {
                    Route::To(holder)
                }
            }
            Some(owner) if owner == self.me && !self.releasing[usize::from(partition)] => Route::Here,
            Some(owner) if owner != self.me && self.live.contains(&owner) => Route::To(owner),
            _ => Route::Wait,
        }
    }

    /// The claims as this server would have them. It gives away only its own partitions, and those of the dead.
    pub fn plan(&self) -> Vec<Claim> {
        let mut claims = self.owners.claims.clone();
        let Some((since, _)) = self.held.filter(|_| self.has_lease()) else { return claims };
        for (partition, claim) in claims.iter_mut().enumerate() {
            let is_mine_to_give = claim
                .owner
                .is_none_or(|owner| owner == self.me || !self.live.contains(&owner) && since.elapsed() >= GRACE);
            // The last to leave serve on until they stop.
            let owner = fittest(partition, &self.staying).or(Some(self.me));
            if is_mine_to_give && owner != claim.owner {
                *claim = Claim { owner, turn: claim.turn + 1 };
            }
        }
        claims
    }

    /// Which of this server's partitions `claims` would take from it, or has taken and given back.
    pub fn lost_by(&self, claims: &[Claim]) -> [bool; PARTITIONS] {
        std::array::from_fn(|at| self.owners.claims[at].owner == Some(self.me) && claims[at] != self.owners.claims[at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::PluginId;

    const SERVERS: [ServerId; 4] = [0x7b1d_52c0_9a43_e6f8, 0x1c9e_07aa_43d2_5b61, 0xe04f_b318_6c75_2d9a, 0x5583_c9e2];

    fn view(me: ServerId, claims: &[Claim], live: &[ServerId]) -> View {
        let mut view = View::new(me, Owners { sequence: 1, claims: claims.to_vec() });
        (view.live, view.staying) = (live.to_vec(), live.to_vec());
        view.held = Some((Instant::now() - GRACE, Instant::now() + Duration::from_secs(3600)));
        view
    }

    fn shared_by_three() -> Vec<Claim> {
        view(SERVERS[0], &Owners::default().claims, &SERVERS[..3]).plan()
    }

    #[test]
    fn a_partition_is_the_first_byte_of_a_sha_256() {
        // SHA-256 of "abcdbcde…nopq", from FIPS 180-2, begins 24 8d.
        let key = "cdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq".into();
        assert_eq!(partition(&ActorId { plugin: PluginId(u64::from_be_bytes(*b"abcdbcde")), key }), 0x24);
    }

    #[test]
    fn servers_get_like_shares_and_then_nothing_moves() {
        let claims = shared_by_three();
        for &server in &SERVERS[..3] {
            let view = view(server, &claims, &SERVERS[..3]);
            assert!((60..110).contains(&view.owned()), "{}", view.owned());
            assert_eq!(view.plan(), claims);
        }
    }

    #[test]
    fn a_newcomer_takes_nothing_until_it_is_given() {
        let claims = shared_by_three();
        assert_eq!(view(SERVERS[3], &claims, &SERVERS).plan(), claims);
        let plan = view(SERVERS[0], &claims, &SERVERS).plan();
        let moved: Vec<_> = claims.iter().zip(&plan).filter(|(old, new)| old != new).collect();
        assert!(!moved.is_empty());
        assert!(moved.iter().all(|(old, new)| (old.owner, new.owner) == (Some(SERVERS[0]), Some(SERVERS[3]))));
    }

    #[test]
    fn a_call_follows_its_volume_while_a_server_has_that() {
        let mut view = view(SERVERS[0], &shared_by_three(), &SERVERS[..3]);
        view.volumes = vec![(7, SERVERS[1]), (8, SERVERS[0]), (8, SERVERS[2])];
        for partition in 0..=Partition::MAX {
            let usual = view.route(partition, None);
            assert_eq!(view.route(partition, Some(7)), Route::To(SERVERS[1]));
            assert_eq!(view.route(partition, Some(8)) == usual, usual != Route::To(SERVERS[1]));
            assert_eq!(view.route(partition, Some(9)), usual);
        }
    }

    #[test]
    fn only_a_server_with_a_steady_lease_takes_from_the_dead() {
        let claims = shared_by_three();
        let mut view = view(SERVERS[0], &claims, &SERVERS[..2]);
        for (old, new) in claims.iter().zip(view.plan()) {
            assert_eq!(*old != new, old.owner == Some(SERVERS[2]));
        }
        view.held = Some((Instant::now() - GRACE, Instant::now()));
        assert_eq!((view.plan(), view.route(0, None)), (claims.clone(), Route::CutOff));
        view.renew(Instant::now());
        assert_eq!(view.plan(), claims);
    }
}
