(** The hypotheses of [the_printed_scan_is_the_gradient] can be met: here by the sum of matmul(x, x), for a
    square matrix of any size, whose leaf fans out. *)
From Halfulp Require Import Calculus.PrintedScan.

Section Square.
  Variables (n : nat) (x direction : vector).
  Hypothesis Hn : (0 < n)%nat.

  Let s := Build_attributes (fun _ => n) (fun _ => []) (fun _ => []) 0 0 (fun _ => 0%Z) 0 (fun _ => true).
  (** The form of sum that reduces both axes of a matrix. *)
  Let sum_of_all := nth 6 (tensor_forms Op_sum s) (unbatched Op_sum s).

  Definition square : graph op :=
    [Node op (Leaf (count [n; n]) x direction) [] false;
     Node op (Call (OnTensors Op_matmul s (unbatched Op_matmul s))) [O; O] false;
     Node op (Call (OnTensors Op_sum s sum_of_all)) [1%nat] false].

  Example the_square_is_proved : well_formed square /\ List.Forall (is_proved square) square.
  Proof.
    split; [intros [|[|[|[|]]]] j; cbn; intuition lia|].
    assert (Hs : positive_extents s) by now intros k.
    repeat apply List.Forall_cons; [reflexivity| | |constructor];
      (split; [split; [exact Hs|]|now repeat split]).
    - now left.
    - apply nth_In. cbn. lia.
  Qed.

  Example the_square_has_a_scalar_target : size_of square 2 = 1%nat.
  Proof. reflexivity. Qed.
End Square.
