(** The hypotheses of [the_scan_is_the_gradient] can be met: here by dot(x, x), whose leaf fans out. *)
From Halfulp Require Import Calculus.Rows Calculus.Gradient.

Inductive op := Input | Dot | Scale | AddAll | Nothing.

Definition scaled_operand (k : nat) := Program op ((Scale, Cotangent :: Operand k :: nil) :: nil) (Step 0).
Definition book : rulebook op :=
  {| rule o k := match o with Dot => Some (scaled_operand (1 - k)) | _ => None end;
     add_all _ := AddAll; one _ := Nothing; zero _ := Nothing |}.
Definition square : graph op := Node op Input nil false :: Node op Dot (O :: O :: nil) false :: nil.

Section Square.
  Variables (n : nat) (x direction : vector).

  Let apply (t : R) (o : op) : list vector -> vector :=
    match o with
    | Input => fun _ j => x j + t * direction j
    | Dot => fun args _ => dot n (nth 0 args x) (nth 1 args x)
    | Scale => fun args j => nth 0 args x O * nth 1 args x j
    | AddAll => fun args j => add_up (fun term => term j) args
    | Nothing => fun _ _ => 0
    end.
  Let size (i : nat) := match i with O => n | _ => 1%nat end.

  Example the_gradient_of_a_square :
    is_derive (fun t => dot n (apply t Input nil) (apply t Input nil)) 0 (dot n (fun j => 2 * x j) direction).
  Proof.
    eapply slope_eq; [eapply slope_ext|].
    2: apply (the_scan_is_the_gradient book Nothing square 1 apply size (fun _ => direction))
         with (seed := fun _ => 1); try easy.
    - intros t. cbn. ring.
    - intros [|[|[|]]] j; cbn; intuition lia.
    - cbn. lia.
    - intros i Hi%(needed_inside square 1) Hleaf; [| |cbn; lia].
      + destruct i as [|[|]]; [|easy|cbn in Hi; lia]. intros j _. cbn. unfold slope. auto_derive; [easy|ring].
      + intros [|[|[|]]] j; cbn; intuition lia.
    - intros [|[|[|]]] node _ [= <-] Hleaf; [easy|]. split; [easy|].
      eapply two_operand_node with (domain := fun _ _ => True); try easy. apply (dot_pullback n).
    - cbn. rewrite Rplus_0_l, Rplus_0_r. apply sum_ext. intros. ring.
  Qed.
End Square.
