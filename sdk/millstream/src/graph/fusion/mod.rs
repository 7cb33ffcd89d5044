//! Making fewer, larger kernels of a recording.
//!
//! Consecutive nodes are fused where each thread uses only what the same thread wrote, which their
//! [footprints](millstream_ir::fusion::Footprint) must prove for the recorded arguments. The result
//! depends on the recording alone, so `warm` compiles what a capture will need.

mod fills;
mod group;
mod member;
pub(super) mod persistent;
mod recipe;

use std::sync::{Arc, OnceLock};

use millstream_ir::LowerOptions;
use millstream_ir::fusion::Recipe;
use rustc_hash::{FxHashMap, FxHashSet};

use self::group::Group;
use self::member::{ElementTypes, FusionMember};
use super::Node;
use super::node::Original;
use super::temporaries::Temporaries;
use crate::call::{Source, Words};
use crate::memory::Mode;
use crate::program::{Form, Programs, Shape};
use crate::schedule::{Action, MemoryId};

/// The most distinct fused kernels in a graph, and the most statements in them together. Once there
/// are that many, only nodes that give one of those kernels again are fused.
const MOST_KERNELS: usize = 64;
const MOST_STATEMENTS: usize = 16 << 10;

/// A recording with no more work than this for the analysis takes it well under a millisecond.
const QUICK_VALUES: usize = 8 << 10;

/// A node that is to be run, or several that may be run as one.
pub(super) enum FusionStep {
    Single(Node),
    Fused { launch: Node, members: Vec<Node>, blamed: usize },
}

/// The last nodes that touch a temporary.
#[derive(Clone, Copy, Default)]
struct Lifetime {
    last_use: usize,
    /// The last that would take a failure mark off it.
    last_overwrite: usize,
}

type Lifetimes = FxHashMap<MemoryId, Lifetime>;

fn lifetimes(nodes: &[Node], temporaries: &Temporaries) -> Lifetimes {
    let mut lifetimes = Lifetimes::default();
    for (index, node) in nodes.iter().enumerate() {
        let accesses = node.recorded().iter().flat_map(|node| &node.accesses);
        for access in accesses.filter(|access| temporaries.contains(&access.memory)) {
            let lifetime = lifetimes.entry(access.memory).or_default();
            lifetime.last_use = index;
            if access.mode == Mode::Overwrite {
                lifetime.last_overwrite = index;
            }
        }
    }
    lifetimes
}

/// Whether [`fuse`] may run on the caller's executor.
pub(super) fn is_quick(nodes: &[Node]) -> bool {
    let programs = nodes.iter().filter_map(|node| node.action.program());
    let values: usize = programs.map(|it| it.loaded().lowered.kernel.values.len()).sum();
    values + 16 * nodes.len() <= QUICK_VALUES
}

/// Drops the fills that are overwritten, fuses what can be, and starts to compile that. The nodes'
/// programs are loaded.
pub(super) fn fuse(
    nodes: Vec<Node>,
    temporaries: &Temporaries,
    programs: &Arc<Programs>,
) -> Vec<FusionStep> {
    let nodes = fills::drop_overwritten(nodes, temporaries);
    let (lifetimes, types) = (lifetimes(&nodes, temporaries), ElementTypes::of(&nodes));
    let mut fuser =
        Fuser { programs, steps: Vec::new(), recipes: Default::default(), statements: 0 };
    let mut group = Group::new(&lifetimes);
    for (index, node) in nodes.into_iter().enumerate() {
        let member = FusionMember::of(&node, index, &types);
        if !member.as_ref().is_some_and(|member| group.admit(member, &node)) {
            fuser.finish(std::mem::replace(&mut group, Group::new(&lifetimes)));
            if !member.as_ref().is_some_and(|member| group.admit(member, &node)) {
                fuser.steps.push(FusionStep::Single(node));
                continue;
            }
        }
        group.members.extend(member);
        group.nodes.push(node);
    }
    fuser.finish(group);
    fuser.steps
}

/// Waits for the fused kernels. Where one can't be had, its members run as they were recorded.
pub(super) async fn load(steps: Vec<FusionStep>) -> Vec<Node> {
    let mut nodes = Vec::with_capacity(steps.len());
    for step in steps {
        let (mut launch, members, blamed) = match step {
            FusionStep::Single(node) => {
                nodes.push(node);
                continue;
            }
            FusionStep::Fused { launch, members, blamed } => (launch, members, blamed),
        };
        crate::coop::take_turn().await;
        if let Some(program) = launch.action.program()
            && let Err(error) = program.wait().await
        {
            tracing::debug!(%error, "a graph's nodes stay unfused");
            nodes.extend(members);
            continue;
        }
        let before: usize = members[..blamed].iter().map(|node| node.recorded().len()).sum();
        let mut original = Original {
            blamed: before + members[blamed].blamed(),
            nodes: Vec::new(),
            is_fused: true,
        };
        for mut member in members {
            match member.original.take() {
                Some(with_fills) => original.nodes.extend(with_fills.nodes),
                None => original.nodes.push(member),
            }
        }
        launch.original = Some(Box::new(original));
        nodes.push(launch);
    }
    nodes
}

/// A launch of the kernel that an interned recipe describes. This starts to compile that kernel.
fn launch_recipe(
    programs: &Arc<Programs>,
    recipe: Arc<Recipe>,
    shape: Shape,
    words: Words,
) -> Option<Action> {
    let (source, form) = (Source::Fused(recipe), Form { shape, checked: true });
    let program = programs.cell(&source, LowerOptions::default(), form).ok()?;
    Some(Action::Launch { program, words, with_console: OnceLock::new(), unchecked: false })
}

struct Fuser<'a> {
    programs: &'a Arc<Programs>,
    steps: Vec<FusionStep>,
    /// The fused kernels so far, and the statements in them.
    recipes: FxHashSet<Arc<Recipe>>,
    statements: usize,
}

impl Fuser<'_> {
    /// Adds a group that takes no more members, as one step if that is worth it.
    fn finish(&mut self, group: Group<'_>) {
        let blamed = group.fallible.unwrap_or(0);
        match self.launch(&group) {
            Some(launch) => {
                self.steps.push(FusionStep::Fused { launch, members: group.nodes, blamed })
            }
            None => self.steps.extend(group.nodes.into_iter().map(FusionStep::Single)),
        }
    }

    fn launch(&mut self, group: &Group<'_>) -> Option<Node> {
        let (recipe, words, accesses) = group.is_worth_fusing().then(|| recipe::write(group))?;
        let recipe = self.can_afford(&recipe, group).then(|| self.programs.intern(recipe))?;
        if self.recipes.insert(recipe.clone()) {
            self.statements += group.totals.statements;
        }
        let rank = group.threads.iter().rposition(|&size| size > 1).unwrap_or(0) as u8 + 1;
        let shape = Shape::Over { threads: group.threads, rank, block: None };
        Some(Node::new(launch_recipe(self.programs, recipe, shape, words)?, accesses))
    }

    fn can_afford(&self, recipe: &Recipe, group: &Group<'_>) -> bool {
        let has_room = self.statements + group.totals.statements <= MOST_STATEMENTS;
        (has_room && self.recipes.len() < MOST_KERNELS) || self.recipes.contains(recipe)
    }
}
