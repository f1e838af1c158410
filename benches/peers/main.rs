//! Seawall beside its peers, in one run. `benches/run` installs them; `docs/performance.md` has
//! the method and the current figures. All load goes to loopback, for a few seconds at a time.

#[path = "../../src/memory/allocator.rs"]
mod allocator;
mod applications;
mod barrier;
mod builds;
mod data;
mod fleet;
mod footprint;
mod freshness;
mod hits;
mod load;
mod misses;
mod outages;
mod pages;
mod postgres_feeds;
mod report;
mod resp;
mod resp_load;
mod servers;
mod shapes;
mod soak;
#[path = "../../tests/support/mod.rs"]
mod support;
mod usual;
mod week;

use futures_util::future::LocalBoxFuture;

// The baselines in this binary get the allocator that Seawall has.
#[global_allocator]
static ALLOCATOR: allocator::BySize = allocator::BySize;

type Scenario = (&'static str, fn() -> LocalBoxFuture<'static, ()>);

const SCENARIOS: [Scenario; 27] = [
    ("hits", || Box::pin(hits::single())),
    ("batch", || Box::pin(hits::batch())),
    ("resp", || Box::pin(resp::rows())),
    ("resp-shapes", || Box::pin(resp::shapes())),
    ("applications", || Box::pin(applications::run())),
    ("runs", || Box::pin(barrier::runs())),
    ("pages", || Box::pin(pages::cached())),
    ("top", || Box::pin(pages::top_twenty())),
    ("misses", || Box::pin(misses::all_misses())),
    ("strict", || Box::pin(misses::strict())),
    ("zipf", || Box::pin(misses::zipf())),
    ("warm", || Box::pin(footprint::warm_up())),
    ("memory", || Box::pin(footprint::memory_and_restart())),
    ("shapes", || Box::pin(shapes::run())),
    ("large", || Box::pin(footprint::ten_million())),
    ("freshness", || Box::pin(freshness::lag_and_flood())),
    ("week", || Box::pin(week::everyday_work())),
    ("words", || Box::pin(week::text_keys())),
    ("writes", || Box::pin(freshness::write_cost())),
    ("writers", || Box::pin(postgres_feeds::writers())),
    ("tables", || Box::pin(postgres_feeds::many_tables())),
    ("relay", || Box::pin(postgres_feeds::relayed_fleet())),
    ("outages", || Box::pin(outages::run())),
    ("polling", || Box::pin(fleet::polling_cost())),
    ("fleet", || Box::pin(fleet::local_hits())),
    ("soak", || Box::pin(soak::run())),
    ("builds", || Box::pin(builds::run())),
];
/// These run only when named: `soak` takes a quarter of an hour, and `builds` needs another build.
const ONLY_BY_NAME: [&str; 2] = ["soak", "builds"];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve-constant", port, body] => runtime.block_on(usual::constant(port, body)),
        ["serve-usual", port, database, redis] => {
            runtime.block_on(usual::serve(port, database, redis))
        }
        ["serve-constant-resp", port, bytes] => runtime.block_on(resp_load::constant(port, bytes)),
        ["load-resp", address, file] => runtime.block_on(resp_load::generate(address, file)),
        ["list"] => SCENARIOS.iter().for_each(|(name, _)| println!("{name}")),
        ref names => {
            let unknown =
                names.iter().find(|name| SCENARIOS.iter().all(|(known, _)| known != *name));
            assert_eq!(unknown, None, "no such scenario; try `list`");
            let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
            let files = rustix::process::Rlimit { current: files.maximum, ..files };
            rustix::process::setrlimit(rustix::process::Resource::Nofile, files).unwrap();
            for (name, scenario) in SCENARIOS {
                if names.contains(&name) || (names.is_empty() && !ONLY_BY_NAME.contains(&name)) {
                    runtime.block_on(scenario());
                }
            }
        }
    }
}
