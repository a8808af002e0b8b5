//! Programs of any length, for the rows on the compiler's growth.

/// Types, a generic function, closures, a `match`, loops and text. Each `$` becomes the number of the part.
const PART: &str = r##"struct Account$
  owner: string
  balance: int
end

type Event$
  Deposit(int)
  Withdraw(int)
  Rename(string)
end

def last_or$<T>(values: List<T>, fallback: T) -> T
  values.last() or fallback
end

def apply$(var account: Account$, event: Event$)
  match event
    Deposit(amount) -> account.balance += amount
    Withdraw(amount) if amount <= account.balance -> account.balance -= amount
    Withdraw(_) -> account.balance -= $
    Rename(owner) -> account.owner = owner
  end
end

def history$(seed: int) -> List<Event$>
  var events: List<Event$> = [Rename("owner #{seed}")]
  for i in 0..seed % 5 + 1
    if (seed + i) % 3 == 0
      events.push(Withdraw(i * $))
    else
      events.push(Deposit(i + $))
    end
  end
  events
end

def settle$(seed: int) -> int
  var account = Account$(owner: "", balance: 100)
  var states: List<Account$> = []
  for event in history$(seed)
    apply$(var account, event)
    states.push(account)
  end
  solvent = states.filter(|state| state.balance > 0)
  last = last_or$(solvent, account)
  (last.balance.abs() + last.owner.len()) % 1000
end

"##;

/// About `lines` lines, all of which an exported function reaches.
pub fn program(lines: usize) -> String {
    let parts = lines / (PART.lines().count() + 1);
    let mut source: String = (0..parts).map(|part| PART.replace('$', &part.to_string())).collect();
    source += "pub def run(seed: int) -> int\n  var value = seed\n";
    source.extend((0..parts).map(|part| format!("  value = settle{part}(value)\n")));
    source + "  value\nend\n"
}
