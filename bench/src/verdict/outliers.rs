//! Finds the broker or the links whose times stand out from the others'.

use std::collections::BTreeMap;

use stave_protocol::BrokerId;

/// A broker that sends, and the one that receives.
pub(crate) type Link = (BrokerId, BrokerId);

/// How far a figure must exceed its peers' to stand out: both by this factor and by this amount.
#[derive(Clone, Copy)]
pub(crate) struct Margin {
    pub(crate) factor: f64,
    pub(crate) excess: f64,
}

/// A figure beside what is usual for its peers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Contrast {
    pub(crate) own: f64,
    pub(crate) usual: f64,
}

impl Contrast {
    /// None if the broker has no figure, or no peer has one.
    pub(crate) fn of(broker: BrokerId, figures: &BTreeMap<BrokerId, f64>) -> Option<Self> {
        let peers = figures.iter().filter(|&(&peer, _)| peer != broker);
        Some(Self { own: *figures.get(&broker)?, usual: median(peers.map(|(_, &figure)| figure))? })
    }

    pub(crate) fn excess(self) -> f64 {
        self.own - self.usual
    }

    pub(crate) fn exceeds(self, margin: Margin) -> bool {
        self.own >= margin.factor * self.usual && self.excess() >= margin.excess
    }
}

/// Of an even number, this is the lower of the two in the middle. So one slow broker of three does
/// not hide a second.
pub(crate) fn median(figures: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len().checked_sub(1)? / 2).copied()
}

pub(crate) fn brokers(
    figures: &BTreeMap<BrokerId, f64>,
    margin: Margin,
) -> Vec<(BrokerId, Contrast)> {
    let contrasts = figures.keys().filter_map(|&id| Some((id, Contrast::of(id, figures)?)));
    contrasts.filter(|(_, contrast)| contrast.exceeds(margin)).collect()
}

/// The links that stand out.
#[derive(Debug, PartialEq)]
pub(crate) struct SlowLinks {
    pub(crate) links: Vec<Link>,
    /// The one broker that they have in common, or the receiver if there is only one link.
    pub(crate) broker: Option<BrokerId>,
    pub(crate) contrast: Contrast,
}

impl SlowLinks {
    pub(crate) fn among(figures: &BTreeMap<Link, f64>, margin: Margin) -> Option<Self> {
        // Most links may be slow: four of the six between three brokers touch any one of them.
        let mut sorted = Vec::from_iter(figures.values().copied());
        sorted.sort_by(f64::total_cmp);
        let usual = *sorted.get(sorted.len() / 4)?;
        let (links, slow): (Vec<Link>, Vec<f64>) =
            figures.iter().filter(|&(_, &own)| Contrast { own, usual }.exceeds(margin)).unzip();
        let &(from, to) = links.first()?;
        let is_common = |id| links.iter().all(|&(from, to)| from == id || to == id);
        let broker = match (is_common(from), is_common(to)) {
            (true, false) => Some(from),
            (false, true) => Some(to),
            _ => (links.len() == 1).then_some(to),
        };
        Some(Self { links, broker, contrast: Contrast { own: median(slow)?, usual } })
    }

    /// Such as "the network to broker 3".
    pub(crate) fn subject(&self) -> String {
        match (self.broker, &self.links[..]) {
            (_, [(from, to)]) => format!("the network from broker {from} to broker {to}"),
            (Some(broker), _) => format!("the network between broker {broker} and the others"),
            (None, [(one, other), back]) if *back == (*other, *one) => {
                format!("the network between brokers {one} and {other}")
            }
            (None, links) => format!("the network on {} links between brokers", links.len()),
        }
    }
}
