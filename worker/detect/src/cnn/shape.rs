//! Where each feature map and filter lies in the network's padded matrices.

use evgraft_core::cnn::CnnSettings;

use super::kernels::padded;

/// The weights that the maps apply to the token at one offset into their n-gram: a row, or filter, for each map.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    pub first_filter: usize,
    /// Maps are ordered widest first, so the maps that reach this offset are the first `maps`.
    pub maps: usize,
}

#[derive(Clone, Debug)]
pub struct Shape {
    /// Tokens on each side of the candidate.
    pub reach: usize,
    /// Tokens on each side of the candidate in the local window.
    pub local_reach: usize,
    /// The n-gram width of each map.
    pub widths: Vec<usize>,
    pub taps: Vec<Tap>,
    /// Rows of a filter matrix, padding included.
    pub filters: usize,
}

impl Shape {
    pub fn new(settings: &CnnSettings) -> Self {
        let mut widths = settings.widths.repeat(settings.maps);
        widths.sort_unstable_by(|a, b| b.cmp(a));
        let (mut taps, mut filters) = (Vec::new(), 0);
        for offset in 0..widths.first().copied().unwrap_or(0) {
            let maps = widths.partition_point(|&width| width > offset);
            taps.push(Tap { first_filter: filters, maps });
            filters += padded(maps);
        }
        Self { reach: settings.window, local_reach: settings.local_window, widths, taps, filters }
    }

    pub fn window(&self) -> usize {
        2 * self.reach + 1
    }

    pub fn local_window(&self) -> usize {
        2 * self.local_reach + 1
    }

    /// Columns of a matrix with one for each map, padding included.
    pub fn maps(&self) -> usize {
        padded(self.widths.len())
    }
}
