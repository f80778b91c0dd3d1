import type { ComponentChildren } from "preact";
import { useRemembered } from "./memory";
import { usePage } from "./paging";

const PAGE = 200;

export interface Column<Row> {
  title: string;
  /** Numbers stand on the right and sort the largest first. Null always sorts last. */
  value(row: Row): number | string | null;
  cell(row: Row): ComponentChildren;
  isText?: boolean;
}

interface Props<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
}

export function SortedTable<Row>({ label, columns, rows }: Props<Row>) {
  const [order, setOrder] = useRemembered(`sort ${label}`, { title: "", sign: 1 });
  const by = columns.find((column) => column.title === order.title);
  const sorted = !by
    ? rows
    : rows.toSorted((one, other) => {
        const [a, b] = [by.value(one), by.value(other)];
        if (a === null || b === null) return Number(a === null) - Number(b === null);
        return order.sign * (by.isText ? String(a).localeCompare(String(b)) : +a - +b);
      });
  const [shown, more] = usePage(sorted, PAGE);
  const sortBy = ({ title, isText }: Column<Row>) =>
    setOrder({ title, sign: title === order.title ? -order.sign : isText ? 1 : -1 });
  const direction = order.sign > 0 ? "ascending" : "descending";
  return (
    <div class="fitted">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th
                key={column.title}
                class={column.isText ? "" : "number"}
                aria-sort={column === by ? direction : undefined}
              >
                <button type="button" onClick={() => sortBy(column)}>
                  {column.title}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row, place) => (
            <tr key={place}>
              {columns.map((column) => (
                <td
                  key={column.title}
                  data-title={column.title}
                  class={column.isText ? "words" : "number"}
                >
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </div>
  );
}
