//! Keeps one tenant's flood of requests from getting in front of other tenants' few.
//!
//! The runtime serves connections in the order that they became ready, so thousands with cheap requests would be a queue
//! that no quota sees. Here a tenant's requests pass in rounds, and between two rounds the runtime turns to what else is
//! ready. The rest of a flood waits here, and not there.

use std::mem::DropGuard;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;

const ROUND: usize = 8;

pub(crate) struct Turnstile {
    places: Semaphore,
    passed: AtomicUsize,
}

impl Default for Turnstile {
    fn default() -> Turnstile {
        Turnstile { places: Semaphore::new(ROUND), passed: 0.into() }
    }
}

impl Turnstile {
    pub async fn pass(&self) {
        self.places.acquire().await.expect("it is never closed").forget();
        if self.passed.fetch_add(1, Relaxed) % ROUND == ROUND - 1 {
            // The next round starts even if this client has gone.
            let _last = DropGuard::new(&self.places, |places| places.add_permits(ROUND));
            tokio::task::yield_now().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_request_behind_a_flood_waits_for_one_round_of_it() {
        let (flooded, served) = (Arc::new(Turnstile::default()), Arc::new(AtomicUsize::new(0)));
        let request = |turnstile: Arc<Turnstile>| {
            let served = served.clone();
            tokio::spawn(async move { (turnstile.pass().await, served.fetch_add(1, Relaxed)).1 })
        };
        let flood = Vec::from_iter((0..5000).map(|_| request(flooded.clone())));
        assert!(request(Arc::default()).await.unwrap() <= ROUND);
        futures_util::future::try_join_all(flood).await.unwrap();
    }

    #[tokio::test]
    async fn a_request_that_is_dropped_does_not_end_the_rounds() {
        let turnstile = Turnstile::default();
        let passed = (0..3 * ROUND).filter_map(|_| turnstile.pass().now_or_never()).count();
        assert_eq!(passed, 3 * (ROUND - 1));
    }
}
