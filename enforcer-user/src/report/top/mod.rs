//! What `top` remembers, and what its keys do.

mod bar;
mod draw;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};

use ratatui::crossterm::event::KeyCode;

use crate::model::*;

/// Snapshots: the width of a wide terminal.
const HISTORY: usize = 240;
/// Rows, for Page Up and Page Down.
const PAGE: isize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum View {
    Classes,
    Connections,
    Topics,
}

#[derive(Default)]
struct Past {
    /// The newest first.
    rates: VecDeque<PerDirection<Rate>>,
    /// In the last snapshot, and between that and the one before.
    totals: PerDirection<Colours>,
    recent: PerDirection<Colours>,
}

/// A class on the screen, by its place in the snapshot.
#[derive(Clone, Copy)]
struct Line {
    class: usize,
    depth: usize,
    is_parent: bool,
}

pub struct Top {
    snapshot: Snapshot,
    /// Why the snapshot is old.
    failure: Option<String>,
    past: HashMap<String, Past>,
    direction: Direction,
    is_busiest_first: bool,
    folded: HashSet<String>,
    lines: Vec<Line>,
    /// By path, so that it stays on its class while the rows move.
    selected: String,
    view: View,
    /// Of the selected class, once they have come.
    contents: Option<Contents>,
    /// The first row that is shown: of the classes, and of the contents.
    scroll: (usize, usize),
}

fn total(snapshot: &Snapshot, direction: Direction) -> Rate {
    // What passes on credit is in its own class's rate too.
    let top = snapshot
        .classes
        .iter()
        .filter(|class| class.parent.is_none() && class.path != "system/credit");
    top.map(|class| class.directions[direction].rate).sum()
}

impl Top {
    /// Starts in the busier direction.
    pub fn new(snapshot: Snapshot) -> Self {
        let is_fetching = total(&snapshot, Direction::Fetch) > total(&snapshot, Direction::Produce);
        let (failure, past, folded, lines, selected, contents, scroll) = Default::default();
        let direction = if is_fetching { Direction::Fetch } else { Direction::Produce };
        let (is_busiest_first, view) = (true, View::Classes);
        let mut top = Self {
            snapshot,
            failure,
            past,
            direction,
            is_busiest_first,
            folded,
            lines,
            selected,
            view,
            contents,
            scroll,
        };
        top.remember();
        top
    }

    pub fn update(&mut self, snapshot: Result<Snapshot, String>) {
        self.failure = snapshot.map(|snapshot| self.snapshot = snapshot).err();
        if self.failure.is_none() {
            self.remember();
        }
    }

    /// The class whose contents are wanted.
    pub fn opened(&self) -> Option<&str> {
        (self.view != View::Classes).then_some(&self.selected)
    }

    pub fn fill(&mut self, path: &str, contents: Contents) {
        if self.opened() == Some(path) {
            self.contents = Some(contents);
        }
    }

    fn remember(&mut self) {
        let mut before = std::mem::take(&mut self.past);
        for class in &self.snapshot.classes {
            let mut past = before.remove(&class.path).unwrap_or_default();
            past.rates.truncate(HISTORY - 1);
            past.rates.push_front(PerDirection::from_fn(|one| class.directions[one].rate));
            let totals = PerDirection::from_fn(|one| class.directions[one].bytes);
            past.recent = PerDirection::from_fn(|one| {
                let grown = |of: fn(Colours) -> Bytes| {
                    Bytes(of(totals[one]).0.saturating_sub(of(past.totals[one]).0))
                };
                Colours {
                    green: grown(|all| all.green),
                    yellow: grown(|all| all.yellow),
                    red: grown(|all| all.red),
                }
            });
            past.totals = totals;
            self.past.insert(class.path.clone(), past);
        }
        self.arrange();
    }

    fn arrange(&mut self) {
        let classes = &self.snapshot.classes;
        let mut order = Vec::from_iter(0..classes.len());
        if self.is_busiest_first {
            order.sort_by_key(|&nth| Reverse(classes[nth].directions[self.direction].rate));
        }
        let mut children = HashMap::<_, Vec<_>>::new();
        for nth in order.into_iter().rev() {
            children.entry(classes[nth].parent.as_ref()).or_default().push(nth);
        }
        let mut to_show: Vec<_> =
            children.remove(&None).into_iter().flatten().map(|nth| (nth, 0)).collect();
        self.lines.clear();
        while let Some((class, depth)) = to_show.pop() {
            let below = children.remove(&Some(&classes[class].path));
            self.lines.push(Line { class, depth, is_parent: below.is_some() });
            let below = below.filter(|_| !self.folded.contains(&classes[class].path));
            to_show.extend(below.into_iter().flatten().map(|nth| (nth, depth + 1)));
        }
        if self.cursor().is_none() && self.view == View::Classes {
            self.select(0);
        }
    }

    fn class(&self, line: Line) -> &ClassStatus {
        &self.snapshot.classes[line.class]
    }

    fn cursor(&self) -> Option<usize> {
        self.lines.iter().position(|line| self.class(*line).path == self.selected)
    }

    fn select(&mut self, row: usize) {
        if let Some(line) = self.lines.get(row).or(self.lines.last()) {
            self.selected = self.class(*line).path.clone();
        }
    }

    fn step(&mut self, rows: isize) {
        match self.view {
            View::Classes => self.select(self.cursor().unwrap_or(0).saturating_add_signed(rows)),
            _ => self.scroll.1 = self.scroll.1.saturating_add_signed(rows),
        }
    }

    fn show(&mut self, view: View) {
        self.contents.take_if(|_| view == View::Classes);
        (self.view, self.scroll.1) = (view, 0);
    }

    /// Folds the selected class, or else goes up to its parent.
    fn fold(&mut self) {
        let Some(line) = self.cursor().map(|row| self.lines[row]) else { return };
        if !(line.is_parent && self.folded.insert(self.selected.clone()))
            && let Some(parent) = self.class(line).parent.clone()
        {
            self.selected = parent;
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        use KeyCode::*;
        match key {
            Up | Char('k') => self.step(-1),
            Down | Char('j') => self.step(1),
            PageUp => self.step(-PAGE),
            PageDown => self.step(PAGE),
            Home | Char('g') => self.step(isize::MIN),
            End | Char('G') => self.step(isize::MAX),
            Left | Char('h') if self.view == View::Classes => self.fold(),
            Left | Char('h') | Esc | Backspace => self.show(View::Classes),
            Right | Char('l') => _ = self.folded.remove(&self.selected),
            Enter | Char('c') => self.show(View::Connections),
            Char('t') => self.show(View::Topics),
            Char('s') => self.is_busiest_first ^= true,
            Tab | Char('d') if self.direction == Direction::Fetch => {
                self.direction = Direction::Produce
            }
            Tab | Char('d') => self.direction = Direction::Fetch,
            _ => {}
        }
        self.arrange();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::engine::Engine;

    fn top() -> Top {
        let text = "interface: e\ncapacity: 1 Gbit/s\nlisteners: 1\nclasses:
          - { name: idle, match: { user: a } }
          - { name: pay, limit: 20 MB/s, classes: [{ name: 注文, match: { topic: a }, reservation: 5 MB/s }] }";
        let engine = Engine::new(Arc::new(crate::config::parse(text).unwrap().policy));
        let mut snapshot = engine.snapshot(Instant::now(), Health::default(), Vec::new());
        for class in &mut snapshot.classes[1..3] {
            let bytes = Colours { green: Bytes(1), yellow: Bytes(2), red: Bytes(1) };
            let held_back = Some(Reason::OwnLimit);
            class.directions.fetch = Traffic {
                rate: Rate(20_000_000),
                bytes,
                held_back,
                ..class.directions.fetch.clone()
            };
        }
        Top::new(snapshot)
    }

    fn screen(top: &mut Top, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| top.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn the_busiest_class_comes_first_and_reads_without_colour() {
        let mut top = top();
        let text = screen(&mut top, 80, 24);
        let row = text.lines().find(|line| line.contains('>')).unwrap();
        assert!(
            ["pay", "20 MB/s", "█", "▒", "!", "]", "5 MB/s", "limit"]
                .iter()
                .all(|part| row.contains(part)),
            "{text}"
        );
        assert!(text.contains('注') && text.contains("q quit"), "{text}");
        top.press(KeyCode::Left);
        assert!(!screen(&mut top, 80, 24).contains('注'));
        top.press(KeyCode::Down);
        top.press(KeyCode::Enter);
        assert_eq!(top.opened(), Some("idle"));
    }

    #[test]
    fn every_view_keeps_its_keys_in_sight_at_any_size() {
        let mut top = top();
        for key in [
            KeyCode::End,
            KeyCode::Enter,
            KeyCode::End,
            KeyCode::Char('t'),
            KeyCode::PageDown,
            KeyCode::Esc,
        ] {
            top.press(key);
            top.fill("system/credit", Contents::default());
            for (width, height) in [(1, 0), (1, 1), (20, 5), (79, 3), (80, 24), (300, 90)] {
                assert!(screen(&mut top, width, height).contains("q quit") || width < 80);
            }
        }
    }
}
